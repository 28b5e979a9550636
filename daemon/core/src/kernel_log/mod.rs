//! Recognises kernel records and says what each calls for.
//!
//! A line loses its prefix (`line`, `journal`), lines become messages (`reader`), a message becomes a
//! `record`, the `catalogue` rates it, and records merge into an `incident`. `watch` does that for
//! the running node and `digest` for a saved log.

mod catalogue;
mod digest;
mod incident;
mod journal;
mod line;
mod reader;
mod record;
mod response;
mod settings;
#[cfg(test)]
mod tests;
mod watch;

pub use catalogue::{Rating, explain};
pub use digest::{Digest, Episode};
pub use line::Kmsg;
pub use reader::{Logged, Reader};
pub use record::{Kind, Record, Topic};
pub use response::Response;
pub use settings::Settings;
pub use watch::{Batch, Consequence, Repeated, Watch, drill};

/// A longer log line is skipped and counted. The kernel's own records end at 8 KiB.
pub const LINE_LIMIT: usize = 64 * 1024;
