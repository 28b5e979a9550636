//! Runs tests on GPUs that no batch job has claimed.

mod library_dirs;
pub mod nccl;
pub(crate) mod own;
pub mod reservation;
pub(crate) mod runner;
mod scratch;
mod sensors;
pub(crate) mod toolchain;
