//! One line of the node's history.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::finding::Subject;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Rises with each entry; 0 until it is stored.
    pub id: i64,
    pub time: Timestamp,
    pub kind: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub message: String,
}

/// The kinds that have a journal message id.
pub const DRAIN: &str = "drain";
pub const RESUME: &str = "resume";
pub const FAULT: &str = "fault";
