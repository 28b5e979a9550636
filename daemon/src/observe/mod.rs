//! Looks at the node, and takes no GPU from anyone.

pub mod kernel_log;
pub mod survey;
pub(crate) mod toolkits;
