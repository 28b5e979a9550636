//! The gpunode daemon, and the collectors and test runners that it shares with `gpunodectl`.
//!
//! This crate serves the gpunode programs alone and has no stable API.

mod account;
pub mod clock;
mod command;
mod context;
pub mod job;
pub mod kernel_log;
pub mod platform;
mod reservation;
mod stop;
pub mod survey;
pub mod toolchain;
pub mod worker;

pub use context::Context;
pub use stop::Stop;
