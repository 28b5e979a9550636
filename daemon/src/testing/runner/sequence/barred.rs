//! What ends a GPU's part in a run.

use gpunode_core::{
    burn::StepRun,
    catalogue::Test,
    finding::Outcome,
    run::{Target, TestResult},
};

/// Why a GPU gets no more tests in this run.
#[derive(Clone)]
pub(super) enum Barred {
    Interrupted(String),
    Skipped(String),
}

impl Barred {
    pub(super) fn after(run: &StepRun) -> Option<Self> {
        let halt = run.measurement.halt.as_ref()?;
        if halt.is_fault() {
            Some(Self::Skipped(format!(
                "not run, since {} failed",
                run.step.test
            )))
        } else {
            halt.is_interruption()
                .then(|| Self::Interrupted(halt.to_string()))
        }
    }

    pub(super) fn result(&self, target: Target<'_>, test: Test) -> TestResult {
        match self {
            Self::Interrupted(reason) => target.interrupted(test, reason),
            Self::Skipped(reason) => target.result(test, Outcome::Skipped, reason),
        }
    }
}
