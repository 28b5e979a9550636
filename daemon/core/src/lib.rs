//! What gpunode concludes from what it sees. Nothing here does I/O or reads a clock.
//!
//! This crate serves the gpunode programs alone and has no stable API.

#![forbid(unsafe_code)]

#[macro_use]
pub mod text;

pub mod burn;
pub mod catalogue;
pub mod config;
pub mod finding;
pub mod fleet;
pub mod gpu;
pub mod history;
pub mod kernel_log;
pub mod metrics;
pub mod node;
pub mod own;
pub mod pci;
pub mod report;
pub mod rules;
pub mod run;
pub mod schedule;
pub mod scheduler;
pub mod time;
pub mod toolchain;
