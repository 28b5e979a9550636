//! Tests through NCCL. Each rank is a worker of its own, as in a user's job.

mod node;
mod seat;
mod task;

pub use node::run;
pub use seat::{Meeting, Route, Seat, run_rank};

use crate::worker::Entry;

pub(crate) const TASKS: &[Entry] = &[Entry::of::<task::RankTask>()];
