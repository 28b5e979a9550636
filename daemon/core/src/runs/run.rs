//! One run, from its order to its last result.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    config::Config,
    finding::Outcome,
    gpu::Gpu,
    owed::{Cause, Debt, Stamp},
    run::{RunRequest, TestResult},
    schedule::{DIAG, RETEST, SUSPECT},
};

/// On whose account a run is made.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) enum Origin {
    Diag,
    /// The schedule entry of this name.
    Entry(String),
    /// For a doubt from the kernel log, or from a person.
    Suspect,
    /// For any other debt.
    Retest,
}

impl Origin {
    /// Of the run that is made for `debt`.
    pub(crate) fn of(debt: &Debt, config: &Config) -> Self {
        match debt.cause() {
            Cause::Doubt | Cause::Suspected(_) => Self::Suspect,
            Cause::HostDown(name) if config.jobs.contains_key(name) => Self::Entry(name.clone()),
            cause => cause
                .entry()
                .map_or(Self::Retest, |name| Self::Entry(name.into())),
        }
    }

    pub(crate) fn name(&self) -> &str {
        match self {
            Self::Diag => DIAG,
            Self::Entry(name) => name,
            Self::Suspect => SUSPECT,
            Self::Retest => RETEST,
        }
    }
}

/// A run that has not begun.
#[derive(Debug, Clone)]
pub(crate) struct Order {
    pub origin: Origin,
    pub request: RunRequest,
    pub gpus: Vec<Gpu>,
    /// The debts that it is meant to pay.
    pub debts: Vec<Stamp>,
}

#[derive(Debug, Clone)]
pub(crate) struct Run {
    pub id: u64,
    pub order: Order,
    /// It cannot pay the debts that were made after this.
    pub began: Stamp,
    /// When it was launched.
    pub since: Timestamp,
    /// The UUIDs of the GPUs that it has given up to a batch job.
    pub yielded: BTreeSet<String>,
    pub done: f64,
    pub doing: String,
    pub results: Vec<TestResult>,
    /// Failures that were told before their results, each with whether it opened its fault.
    pub early_failures: Vec<(TestResult, bool)>,
    pub cancelled: bool,
}

impl Run {
    pub(crate) fn name(&self) -> &str {
        self.order.origin.name()
    }

    pub(crate) fn holds(&self, gpu: &Gpu) -> bool {
        !self.yielded.contains(&gpu.uuid) && self.order.gpus.iter().any(|own| own.uuid == gpu.uuid)
    }

    pub(crate) fn is_diag(&self) -> bool {
        self.order.origin == Origin::Diag
    }

    /// If `result` was told early, whether that opened its fault.
    pub(crate) fn early_failure_of(&self, result: &TestResult) -> Option<bool> {
        let is_its = |(early, _): &&(TestResult, bool)| {
            (early.name, &early.instance) == (result.name, &result.instance)
                && early.subject.is(&result.subject)
        };
        self.early_failures
            .iter()
            .find(is_its)
            .map(|(_, opened_fault)| *opened_fault)
    }

    /// Whether each of its GPUs has failed, so that all it still does is to try them again.
    pub(crate) fn is_only_retrying(&self) -> bool {
        let has_failed = |gpu: &Gpu| {
            self.early_failures
                .iter()
                .any(|(failure, _)| gpu.is(&failure.subject))
        };
        !self.early_failures.is_empty() && self.order.gpus.iter().all(has_failed)
    }

    pub(crate) fn is_for(&self, debt: &Debt) -> bool {
        self.order.debts.contains(&debt.id())
    }

    /// The first test that was stopped or lost its GPU. A GPU that was busy from the start, and so
    /// did no work, does not count.
    pub(crate) fn cut_short_at(&self) -> Option<&TestResult> {
        let did_work =
            |result: &TestResult| result.ran() || result.seconds > 0.0 || !result.name.needs_gpu();
        let had_begun = |stopped: &&TestResult| {
            self.results
                .iter()
                .any(|result| result.subject.is(&stopped.subject) && did_work(result))
        };
        let is_cut = |result: &&TestResult| result.interrupted && !result.facts.gave_way;
        let mut interrupted = self.results.iter().filter(is_cut);
        let begun = interrupted.clone().find(had_begun);
        begun.or_else(|| interrupted.find(|_| self.cancelled))
    }

    pub(crate) fn was_interrupted(&self) -> bool {
        self.results.iter().any(|result| result.interrupted)
    }

    pub(crate) fn outcome(&self) -> Outcome {
        let outcomes = self.results.iter().map(|result| result.outcome);
        outcomes.max().unwrap_or(Outcome::Skipped)
    }
}
