//! Judges the answers of the toolchain and MPI probes.

mod blame;
mod judge;
mod known_bad;
pub mod mpi;
mod settings;
mod table;
#[cfg(test)]
mod tests;
mod version;

pub use judge::{Obstacle, Trial, judge, wrong_through_driver};
pub use known_bad::KnownBad;
pub use settings::{MpiSettings, Settings};
pub use table::{
    Cause, Failure, Family, FamilyResult, Method, RouteResult, RouteTable, Stage, Toolkit,
    WrongAnswer,
};
pub use version::Version;
