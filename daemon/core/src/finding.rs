//! The result of one look at the node, and what to do about a bad one.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{catalogue::Selection, pci::PciAddress, text::one_line, time::Period};

words! {
    /// In rising order of concern.
    pub enum Outcome {
        Skipped = "skipped",
        Pass = "pass",
        Warn = "warn",
        Unknown = "unknown",
        Fail = "fail",
    }
}

words! {
    pub enum Blame {
        Hardware = "hardware",
        Driver = "driver",
        Toolchain = "toolchain",
        Configuration = "configuration",
        Application = "application",
        Info = "info",
    }
}

/// The GPU that a finding is about, or the node as a whole if both are `None`.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Subject {
    pub gpu: Option<String>,
    pub pci: Option<PciAddress>,
}

impl Subject {
    pub const NODE: Self = Self {
        gpu: None,
        pci: None,
    };

    /// Whether both are the node, or the same card: by UUID, or by address where one has none.
    pub fn is(&self, other: &Self) -> bool {
        match (&self.gpu, &other.gpu) {
            (Some(ours), Some(theirs)) => ours == theirs,
            _ => self.pci == other.pci,
        }
    }
}

/// What ends a fault, besides an operator's `clear`.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "by", rename_all = "kebab-case")]
pub enum Clears {
    /// The same check passes, or only warns, on the same subject.
    Itself,
    /// `test` passes on the same subject, running for `at_least` if that is given.
    Retest {
        test: Selection,
        at_least: Option<Period>,
    },
    /// As `Retest`, in a later boot that has all its GPUs.
    Reboot { test: Selection },
    /// Nothing else does.
    Operator,
}

impl fmt::Display for Clears {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Itself => f.write_str("by itself, once the check passes"),
            Self::Retest {
                test,
                at_least: None,
            } => write!(f, "after a passed {test} test"),
            Self::Retest {
                test,
                at_least: Some(period),
            } => write!(f, "after a passed {test} test of at least {period}"),
            Self::Reboot { test } => {
                write!(f, "after a reboot with all GPUs and a passed {test} test")
            }
            Self::Operator => {
                f.write_str("when an operator clears it, or accepts a replacement card")
            }
        }
    }
}

/// Who is to blame for a finding, and the way out.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Advice {
    pub blame: Blame,
    /// The next step, with its command.
    pub action: String,
    /// The action in a word, which ends the scheduler's reason: `reboot`, `reset`, `rma`.
    pub remedy: String,
    pub clears: Clears,
    /// It may show only beside GPUs of the same model, so its retest needs them too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_siblings: bool,
}

impl Advice {
    pub fn new(blame: Blame, remedy: &str, action: impl AsRef<str>, clears: Clears) -> Self {
        Self {
            blame,
            action: one_line(action.as_ref()),
            remedy: remedy.to_owned(),
            clears,
            needs_siblings: false,
        }
    }
}

/// One passive check on one subject. A failed one opens a fault named after it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Check {
    pub name: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub outcome: Outcome,
    pub detail: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<Advice>,
}

impl Check {
    fn new(name: &str, subject: Subject, outcome: Outcome, detail: impl AsRef<str>) -> Self {
        Self {
            name: name.to_owned(),
            subject,
            outcome,
            detail: one_line(detail.as_ref()),
            advice: None,
        }
    }

    pub fn pass(name: &str, subject: Subject, detail: impl AsRef<str>) -> Self {
        Self::new(name, subject, Outcome::Pass, detail)
    }

    /// `detail` ends with what to do about it.
    pub fn warn(name: &str, subject: Subject, detail: impl AsRef<str>) -> Self {
        Self::new(name, subject, Outcome::Warn, detail)
    }

    pub fn fail(name: &str, subject: Subject, detail: impl AsRef<str>, advice: Advice) -> Self {
        Self {
            advice: Some(advice),
            ..Self::new(name, subject, Outcome::Fail, detail)
        }
    }

    /// The check does not apply, for a harmless reason.
    pub fn skipped(name: &str, subject: Subject, reason: impl AsRef<str>) -> Self {
        Self::new(name, subject, Outcome::Skipped, reason)
    }

    /// The check applies, but gpunode could not look.
    pub fn unknown(name: &str, subject: Subject, reason: impl AsRef<str>) -> Self {
        Self::new(name, subject, Outcome::Unknown, reason)
    }
}
