//! What a site's program gave on one GPU or MIG instance.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::run::Target;

/// One run of the program, to its end or its timeout.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Execution {
    #[serde(flatten)]
    pub answer: Answer,
    pub seconds: f64,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Answer {
    /// It exited with 0, and this is the digest of its standard output.
    Sha256(String),
    Broke(Breakage),
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Breakage {
    PrintedNothing,
    TimedOut,
    /// Its exit status and last words.
    Failed(String),
}

impl fmt::Display for Breakage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::PrintedNothing => f.write_str("printed nothing"),
            Self::TimedOut => f.write_str("timed out"),
            Self::Failed(how) => write!(f, "failed ({how})"),
        }
    }
}

/// Why a GPU gets no more runs, through no fault of its own or of the program.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cutoff {
    /// The test was stopped, or somebody else took the GPU.
    Interrupted(String),
    /// gpunode could not run the program.
    Blind(String),
}

#[derive(Debug, Clone)]
pub struct Trial<'a> {
    pub target: Target<'a>,
    /// NVML's name for a MIG instance, which holds its profile.
    pub mig_profile: Option<String>,
    pub executions: Vec<Execution>,
    pub cutoff: Option<Cutoff>,
    /// For how long the program had the GPU, also in a run that was cut off.
    pub seconds: f64,
}

impl Execution {
    pub(super) fn digest(&self) -> Option<&str> {
        match &self.answer {
            Answer::Sha256(digest) => Some(digest),
            Answer::Broke(_) => None,
        }
    }
}

impl<'a> Trial<'a> {
    pub fn new(target: Target<'a>) -> Self {
        Self {
            target,
            mig_profile: None,
            executions: Vec::new(),
            cutoff: None,
            seconds: 0.0,
        }
    }

    /// Libraries choose their kernels by the model and the count of SMs, so only equals owe the
    /// same bits. An instance of unknown profile equals only itself.
    pub(super) fn equals(&self, other: &Self) -> bool {
        let same_size = match (self.target.instance, other.target.instance) {
            (None, None) => true,
            (Some(ours), Some(theirs)) => {
                ours == theirs
                    || (self.mig_profile.is_some() && self.mig_profile == other.mig_profile)
            }
            _ => false,
        };
        same_size && self.target.gpu.name == other.target.gpu.name
    }

    /// The output that every one of its runs gave.
    pub(super) fn steady_digest(&self) -> Option<&str> {
        let first = self.executions.first()?.digest()?;
        let mut digests = self.executions.iter().map(Execution::digest);
        digests.all(|digest| digest == Some(first)).then_some(first)
    }

    /// The latest way in which the program broke.
    pub(super) fn breakage(&self) -> Option<&Breakage> {
        self.executions
            .iter()
            .rev()
            .find_map(|run| match &run.answer {
                Answer::Broke(breakage) => Some(breakage),
                Answer::Sha256(_) => None,
            })
    }
}
