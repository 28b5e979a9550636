//! The daemon's side of the batch jobs: which are on the node, what goes into the ledger, and when a
//! GPU is tested between two of them.

mod epilogs;
mod leftovers;
mod passes;
mod roster;
mod signs;
mod watching;

pub use epilogs::EPILOG_DEADLINE;
pub(crate) use epilogs::{Epilog, Epilogs};
pub(crate) use leftovers::Leftovers;
pub(crate) use passes::{Need, Passes};
pub(crate) use roster::Roster;
pub(crate) use signs::Signs;
pub(crate) use watching::Watching;
