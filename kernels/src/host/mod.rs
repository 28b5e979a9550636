//! What the `host` and `rdma` tests compute on the CPU. It is here because this crate is built for speed.

pub mod chain;
pub mod pattern;
