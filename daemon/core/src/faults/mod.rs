//! The standing faults: opening, merging, counting and ending them.

mod book;
mod causes;
mod fault;
mod record;
mod settings;
#[cfg(test)]
mod tests;

pub(crate) use book::{FaultBook, Sighting};
pub(crate) use causes::CauseGroup;
pub(crate) use fault::{Fault, Latch, Source};
pub use settings::{Settings, WrongAnswer};
