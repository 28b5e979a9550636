//! What a job is asked to test, and what it answers.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    catalogue::{Selection, Test},
    finding::{Advice, Outcome, Subject},
    gpu::Gpu,
    text::one_line,
    time::Period,
};

/// What `diag` or the schedule asks for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunRequest {
    pub what: Vec<Selection>,
    /// For the whole job; `None` gives each selection its usual time.
    pub duration: Option<Period>,
    /// `--gpu` arguments; none means every GPU.
    pub gpus: Vec<String>,
    /// `None` draws a fresh one.
    pub seed: Option<u64>,
    /// `--cuda`: probe this toolkit alone.
    pub cuda: Option<String>,
    pub mpicc: Option<String>,
    pub mpirun: Option<String>,
    pub allow_clock_changes: bool,
}

impl RunRequest {
    /// Whether it names a profile, all of which include the passive checks.
    pub fn includes_checks(&self) -> bool {
        self.what
            .iter()
            .any(|selection| matches!(selection, Selection::Profile(_)))
    }

    pub fn needs_gpu(&self) -> bool {
        self.what
            .iter()
            .any(|&selection| selection != Selection::Test(Test::Mpi))
    }
}

/// A request with everything that the runner needs to carry it out.
#[derive(Debug, Clone, PartialEq)]
pub struct RunPlan {
    pub request: RunRequest,
    pub seed: u64,
    /// The present GPUs that the request names, as the last poll saw them.
    pub gpus: Vec<Gpu>,
    /// Earlier passes on this node, oldest first, without series or evidence.
    pub history: Vec<TestResult>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RunUpdate {
    /// `done` runs from 0 to 1 over the whole job.
    Progress {
        done: f64,
        doing: String,
    },
    Result(Box<TestResult>),
}

/// A GPU's readings at one time during a test.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// Since the start of the test.
    pub seconds: f64,
    pub temperature_c: Option<u32>,
    pub power_w: Option<f64>,
    pub sm_clock_mhz: Option<u32>,
    /// In the unit of the test's `tflops` or `gb_per_s` metric.
    pub rate: Option<f64>,
}

/// One test on one subject.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct TestResult {
    pub name: Test,
    #[serde(flatten)]
    pub subject: Subject,
    /// The `MIG-…` UUID, if one instance of the GPU was tested.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub instance: Option<String>,
    pub outcome: Outcome,
    pub detail: String,
    pub seconds: f64,
    /// Finite numbers only, since JSON has no others.
    #[serde(default)]
    pub metrics: BTreeMap<String, f64>,
    /// A skip because the GPU was busy or the test was stopped: it is still owed.
    #[serde(default)]
    pub interrupted: bool,
    /// A site's own test was judged beside equal GPUs, so a run without them cannot overrule it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub compared: bool,
    /// A failure with advice opens a fault. One without fails the `diag` and degrades the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<Advice>,
    /// The library that did the work, with its version; rates compare only within one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub library: Option<String>,
    /// The command that runs the same inputs again.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub replay: Option<String>,
    /// Named tables and facts particular to the test: coverage, and the evidence of a failure.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub evidence: BTreeMap<String, serde_json::Value>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub series: Vec<Sample>,
    /// Set by the state machine when the result arrives.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub finished: Option<Timestamp>,
}

impl TestResult {
    pub fn new(name: Test, subject: Subject, outcome: Outcome, detail: impl AsRef<str>) -> Self {
        Self {
            name,
            subject,
            instance: None,
            outcome,
            detail: one_line(detail.as_ref()),
            seconds: 0.0,
            metrics: BTreeMap::new(),
            interrupted: false,
            compared: false,
            advice: None,
            library: None,
            replay: None,
            evidence: BTreeMap::new(),
            series: Vec::new(),
            finished: None,
        }
    }

    /// Whether the test did work and judged it.
    pub fn ran(&self) -> bool {
        matches!(self.outcome, Outcome::Pass | Outcome::Warn | Outcome::Fail)
    }

    /// Whether gpunode could not look. A site's broken program hides nothing that the built-in
    /// tests would see, and an unknown verdict can keep a node out of service.
    pub fn is_blind_spot(&self) -> bool {
        self.outcome == Outcome::Unknown && !self.name.is_own()
    }

    pub fn interrupted(name: Test, subject: Subject, reason: impl AsRef<str>) -> Self {
        Self {
            interrupted: true,
            ..Self::new(name, subject, Outcome::Skipped, reason)
        }
    }
}
