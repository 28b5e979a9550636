//! The gpunode daemon, and the collectors and test runners that it shares with `gpunodectl`.
//!
//! This crate serves the gpunode programs alone and has no stable API.

mod account;
pub mod alone;
pub mod bundle;
pub mod bus;
pub mod clock;
mod command;
pub mod config;
mod context;
mod daemon;
mod files;
pub mod hook;
pub mod job;
mod journal;
pub mod kernel_log;
mod own;
pub mod platform;
mod reservation;
mod scheduler;
mod stop;
mod store;
pub mod survey;
pub mod toolchain;
pub mod worker;

pub use context::Context;
pub use daemon::{command_line, main};
pub use stop::Stop;
