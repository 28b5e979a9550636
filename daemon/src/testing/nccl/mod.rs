//! Tests through NCCL. Each rank is a worker of its own, as in a user's job.

mod node;
mod rank;
mod seat;
mod task;

pub use node::run;
pub use rank::{Meeting, run_rank};
pub use seat::{Route, Seat};

use crate::worker::Entry;

pub(crate) const TASKS: &[Entry] = &[Entry::of::<task::RankTask>()];
