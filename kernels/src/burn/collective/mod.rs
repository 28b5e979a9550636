//! One rank's part in a test of NCCL.
//!
//! The calls of a batch run back to back, each in buffers of its own and with fresh data. Only then
//! are they all verified, so that the checking takes nothing from the rate.

mod layout;
mod library;
mod rank;

pub use library::{Call, Communicator, Nccl, Waiting};
pub use rank::{Rank, Watcher};
