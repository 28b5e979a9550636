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

words! {
    pub enum Kind {
        Drain = "drain",
        Resume = "resume",
        Verdict = "verdict",
        Fault = "fault",
        Cleared = "cleared",
        Warning = "warning",
        /// A proof became owed, or was waived.
        Proof = "proof",
        /// A run began or ended. The word is from the released interface.
        Run = "job",
        Test = "test",
        KernelLog = "kernel-log",
        Application = "application",
        Versions = "versions",
        Config = "config",
        Operator = "operator",
    }
}

impl Entry {
    /// `None` for a kind from a newer release.
    pub fn kind(&self) -> Option<Kind> {
        self.kind.parse().ok()
    }

    /// The id of the fault that it opened, with which its message starts.
    pub fn fault_id(&self) -> Option<&str> {
        let (id, _) = self.message.split_once(": ")?;
        (self.kind() == Some(Kind::Fault)).then_some(id)
    }
}
