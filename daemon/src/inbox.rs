//! What the daemon's threads send to its one loop.

use std::sync::mpsc::{self, Sender};

use gpunode_core::node::{Command, Event, Refusal};
use jiff::Timestamp;

pub(crate) enum Message {
    Event(Event),
    /// The sender is dropped once the event has been handled.
    Awaited(Event, Sender<()>),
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

/// Returns once what follows from `event` has been stored and published.
pub(crate) fn send_and_wait(to_loop: &Sender<Message>, event: Event) {
    let (handled, wait) = mpsc::channel();
    let _ = to_loop.send(Message::Awaited(event, handled));
    let _ = wait.recv();
}

/// A question whose answer is JSON.
pub(crate) enum Query {
    Schedule,
    Run(u64),
    Inventory,
    Events { since: Timestamp, after: i64 },
}
