//! What the daemon's threads send to its one loop.

use std::sync::mpsc::Sender;

use gpunode_core::{
    kernel_log::Batch,
    node::{Command, Event, Refusal},
};
use jiff::Timestamp;

pub(crate) enum Message {
    Event(Event),
    /// The sender is dropped once the batch has been handled.
    KernelLog(Batch, Sender<()>),
    KernelLogClosed,
    Command {
        command: Command,
        by: String,
        reply: async_channel::Sender<Result<String, Refusal>>,
    },
    Query {
        query: Query,
        reply: async_channel::Sender<Result<String, Refusal>>,
    },
    Reload,
    Terminate,
}

/// A question whose answer is JSON.
pub(crate) enum Query {
    Schedule,
    Run(u64),
    Inventory,
    Events { since: Timestamp, after: i64 },
}
