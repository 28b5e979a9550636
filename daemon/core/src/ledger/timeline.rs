//! What happened to a card, whoever had it.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::owner::Owner;

/// Both ends belong to it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Span {
    pub from: Timestamp,
    pub to: Timestamp,
}

impl Span {
    pub fn overlaps(self, other: Self) -> bool {
        self.from <= other.to && other.from <= self.to
    }
}

words! {
    /// What a sign says of the job that it belongs to.
    pub enum Weight {
        /// It may explain a slow job, but breaks none.
        Remark = "remark",
        Application = "application",
        /// It may have broken the job.
        Doubt = "doubt",
        Hardware = "hardware",
        /// There is no telling what happened.
        Lost = "lost",
    }
}

/// A kernel record, a fault, a counter that rose or a slowdown.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Sign {
    /// The card's UUID; `None` for the whole node.
    pub gpu: Option<String>,
    /// What it is a sign of. With the card and the start of its span, this is its key.
    pub topic: String,
    /// What a poll finds has happened at some time since the poll before.
    pub span: Span,
    pub weight: Weight,
    /// It names no user and no program.
    pub text: String,
    pub count: u64,
    /// The process that a kernel record names, which only its own job's user may see.
    pub process: Option<String>,
    pub owner: Owner,
}

impl Sign {
    /// Of the whole node. It weighs nothing, names no process, and has happened once.
    pub(crate) fn remark(topic: &str, text: &str, span: Span) -> Self {
        Self {
            gpu: None,
            topic: topic.into(),
            span,
            weight: Weight::Remark,
            text: text.into(),
            count: 1,
            process: None,
            owner: Owner::default(),
        }
    }

    pub fn of_lost_records(span: Span) -> Self {
        let text = "gpunode could not store what it saw";
        Self {
            weight: Weight::Lost,
            ..Self::remark("lost", text, span)
        }
    }
}

/// One run's outcome on one card.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Tested {
    pub gpu: String,
    pub began: Timestamp,
    /// As they follow `gpunodectl diag`.
    pub tests: String,
    /// `None` for a pass.
    pub failure: Option<Failure>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub meaning: String,
    /// When the card last passed the test that it failed.
    pub last_passed: Option<Timestamp>,
    pub is_wrong_answer: bool,
}
