//! What a run is asked to test, and what it answers.

use std::{collections::BTreeMap, ops::Not};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::{
    catalogue::{Profile, Selection, Stage, Test, needs_whole_node},
    finding::{Advice, Blame, Check, Outcome, Subject},
    gpu::Gpu,
    text::one_line,
    time::Period,
};

/// What `diag` or the schedule asks for.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RunRequest {
    pub what: Vec<Selection>,
    /// For the whole run; `None` gives each selection its usual time.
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

    /// As its tests follow `gpunodectl diag`.
    pub(crate) fn what_in_words(&self) -> String {
        Vec::from_iter(self.what.iter().map(ToString::to_string)).join(" ")
    }

    pub fn needs_gpu(&self) -> bool {
        self.what.iter().any(|selection| selection.needs_gpu())
    }

    pub fn needs_whole_node(&self) -> bool {
        needs_whole_node(&self.what)
    }

    /// Whether it does all that `wanted` does.
    pub fn covers(&self, wanted: Selection) -> bool {
        let has_profile = |least| {
            let mut what = self.what.iter();
            what.any(|&what| matches!(what, Selection::Profile(profile) if profile >= least))
        };
        let test = match wanted {
            Selection::Profile(profile) => return has_profile(profile),
            Selection::Test(test) => test,
        };
        let is_whole = match test.entry().stage {
            // `quick` probes only the driver's JIT.
            Stage::Toolchain => self.what.contains(&wanted) || has_profile(Profile::Standard),
            _ => true,
        };
        is_whole
            && !self.names_other_software(test)
            && self.what.iter().any(|what| what.includes(test))
    }

    /// Whether `result` is about a toolkit or an MPI that was named in place of the site's, and so
    /// says nothing about the node.
    pub fn is_trial(&self, result: &TestResult) -> bool {
        let blames_node = |advice: &Advice| matches!(advice.blame, Blame::Hardware | Blame::Driver);
        self.names_other_software(result.name) && !result.advice.as_ref().is_some_and(blames_node)
    }

    fn names_other_software(&self, test: Test) -> bool {
        match test.entry().stage {
            Stage::Toolchain => self.cuda.is_some(),
            Stage::Mpi => self.mpicc.is_some() || self.mpirun.is_some(),
            _ => false,
        }
    }
}

/// A request with everything that the runner needs to carry it out.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct RunPlan {
    pub request: RunRequest,
    pub seed: u64,
    /// The present GPUs that the request names, as the last poll saw them.
    pub gpus: Vec<Gpu>,
    /// How many GPUs the node has, in the run or not.
    pub node_gpus: usize,
    /// Whether some GPU of the node, in the run or not, was in use when the run began.
    pub has_busy_gpu: bool,
    /// Earlier passes on this node, oldest first, without series or evidence.
    pub history: Vec<TestResult>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum RunUpdate {
    /// `done` runs from 0 to 1 over the whole run.
    Progress {
        done: f64,
        doing: String,
    },
    /// A failure that stands whatever its retry shows. The `Result` that follows takes its place.
    EarlyFailure(Box<TestResult>),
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

/// What decides how much a result proves, besides its outcome.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// A site's own test was judged beside equal GPUs, so a run without them cannot overrule it.
    #[serde(skip_serializing_if = "Not::not")]
    pub compared: bool,
    /// Slower than its siblings, its floor or its own past.
    #[serde(skip_serializing_if = "Not::not")]
    pub slow: bool,
    /// Only some of the test was asked for, as of `toolchain` in `quick`.
    #[serde(skip_serializing_if = "Not::not")]
    pub partial: bool,
    /// It went without a family of instructions, and may have run slower; or without a port, a CPU,
    /// a NUMA node's memory or a rate for its floor.
    #[serde(skip_serializing_if = "Not::not")]
    pub left_out: bool,
    /// A copy went straight to another GPU, not through host memory.
    #[serde(skip_serializing_if = "Not::not")]
    pub direct: bool,
    /// It was skipped because it needs the whole node, and did not have it.
    #[serde(skip_serializing_if = "Not::not")]
    pub gave_way: bool,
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
    /// Where the name and the outcome do not say it; see [`Self::meaning`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meaning: Option<String>,
    pub seconds: f64,
    /// Finite numbers only, since JSON has no others.
    #[serde(default)]
    pub metrics: BTreeMap<String, f64>,
    /// A skip because the GPU was busy or the test was stopped: it is still owed.
    #[serde(default)]
    pub interrupted: bool,
    #[serde(flatten)]
    pub facts: Facts,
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
            meaning: None,
            seconds: 0.0,
            metrics: BTreeMap::new(),
            interrupted: false,
            facts: Facts::default(),
            advice: None,
            library: None,
            replay: None,
            evidence: BTreeMap::new(),
            series: Vec::new(),
            finished: None,
        }
    }

    /// What a bad outcome means, in a plain sentence that calls its subject "the GPU".
    pub fn meaning(&self) -> String {
        let name = self.name;
        let subject = match self.subject.pci {
            Some(_) => "the GPU",
            None => "the node",
        };
        match (&self.meaning, self.outcome) {
            (Some(meaning), _) => format!("{meaning} ({name} test)"),
            (None, Outcome::Fail) => format!("{subject} failed the {name} test"),
            (None, Outcome::Unknown) => format!("{subject} has no result for the {name} test"),
            (None, _) => format!("{subject} has a warning from the {name} test"),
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

    /// The failed check that opens its fault, if it has one.
    pub(crate) fn as_failed_check(&self) -> Option<Check> {
        let advice = self
            .advice
            .clone()
            .filter(|_| self.outcome == Outcome::Fail)?;
        let check = Check::fail(self.name.word(), self.subject.clone(), &self.detail, advice);
        Some(check.that_means(&self.meaning()))
    }

    pub fn interrupted(name: Test, subject: Subject, reason: impl AsRef<str>) -> Self {
        Self {
            interrupted: true,
            ..Self::new(name, subject, Outcome::Skipped, reason)
        }
    }

    /// For a test that did not get the whole node. It is still owed only if `request` has no other kind.
    pub fn gave_way(name: Test, subject: Subject, reason: &str, request: &RunRequest) -> Self {
        let detail = format!("it needs the whole node, and {reason}");
        let mut result = Self::new(name, subject, Outcome::Skipped, detail);
        result.interrupted = request.needs_whole_node();
        result.facts.gave_way = true;
        result
    }

    /// Whether it was kept from running, and so says nothing of its subject.
    pub(crate) fn was_prevented(&self) -> bool {
        self.interrupted || self.facts.gave_way
    }
}

/// A whole GPU, or one MIG instance of it.
#[derive(Debug, Clone, Copy)]
pub struct Target<'a> {
    pub gpu: &'a Gpu,
    pub instance: Option<&'a str>,
}

impl Target<'_> {
    /// The name by which CUDA knows it.
    pub fn uuid(&self) -> &str {
        self.instance.unwrap_or(&self.gpu.uuid)
    }

    pub fn result(&self, test: Test, outcome: Outcome, detail: impl AsRef<str>) -> TestResult {
        TestResult {
            instance: self.instance.map(String::from),
            ..TestResult::new(test, self.gpu.subject(), outcome, detail)
        }
    }

    pub fn interrupted(&self, test: Test, reason: impl AsRef<str>) -> TestResult {
        TestResult {
            interrupted: true,
            ..self.result(test, Outcome::Skipped, reason)
        }
    }
}
