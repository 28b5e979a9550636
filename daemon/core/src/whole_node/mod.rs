//! Judges the tests whose results are the node's, and no GPU's.

pub mod host;
pub mod rdma;
mod verdicts;

pub use verdicts::{WrongBytes, agreed, needs_a_rerun};
