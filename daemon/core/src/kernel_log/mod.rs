//! Recognises kernel records and says what each calls for.
//!
//! A line loses its prefix (`line`, `journal`), lines become messages (`reader`), a message becomes a
//! `record`, the `catalogue` rates it, and records merge into an `incident`. `watch` does that for
//! the running node and `digest` for a saved log, which `saved` first frees of other tools' wrapping.

mod catalogue;
mod digest;
mod headings;
mod incident;
mod journal;
mod json_objects;
mod line;
mod reader;
mod record;
mod response;
mod saved;
mod settings;
#[cfg(test)]
mod tests;
mod unread;
mod watch;

pub use catalogue::{Rating, explain};
pub use digest::{Digest, Episode};
pub use line::Kmsg;
pub use reader::{Logged, Reader};
pub use record::{Kind, Record, Topic};
pub use response::Response;
pub use saved::SavedLog;
pub use settings::Settings;
pub use unread::{is_binary, is_misread_as_utf16};
pub use watch::{Batch, Consequence, Repeated, Watch, drill};

/// A longer log line is skipped and counted. The kernel's own records end at 8 KiB.
pub const LINE_LIMIT: usize = 64 * 1024;
