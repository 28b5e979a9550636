//! Clocks, files, processes and threads. Nothing here knows of GPUs.

pub mod clock;
pub(crate) mod command;
pub(crate) mod errands;
pub(crate) mod files;
pub(crate) mod journal;
mod stop;
pub(crate) mod threads;
pub(crate) mod unkillable;
pub(crate) mod users;

pub use stop::Stop;
