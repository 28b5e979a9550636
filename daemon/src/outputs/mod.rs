//! Tells others of the node's state: hooks, D-Bus clients, the batch scheduler and systemd.

pub mod bus;
mod publication;
pub(crate) mod publisher;
pub(crate) mod scheduler;

use publication::Publication;
