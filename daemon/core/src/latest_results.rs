//! The latest result of each test on each subject.

use crate::{
    catalogue::{Selection, Test},
    finding::{Outcome, Subject},
    gpu::Gpu,
    run::{Facts, RunRequest, TestResult},
    stored::Carried,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct LatestResults {
    results: Vec<TestResult>,
    /// From a newer release.
    unreadable: Vec<serde_json::Value>,
    /// The GPUs that their last run left untested, in whole or in part.
    skipped: Vec<Subject>,
}

impl LatestResults {
    /// No pass can answer the complaint of a test that `is_gone`, so that is left out. A failure
    /// stays, as its fault does.
    pub(crate) fn current(
        &self,
        is_gone: impl Fn(Test) -> bool,
    ) -> impl Iterator<Item = &TestResult> {
        self.results.iter().filter(move |result| {
            result.outcome <= Outcome::Pass || result.advice.is_some() || !is_gone(result.name)
        })
    }

    pub(crate) fn keep(&mut self, result: &TestResult, request: &RunRequest, gpus: &[Gpu]) {
        // A skip says nothing new, and a narrower test does not answer a wider one's complaint.
        let is_narrow = !request.covers(Selection::Test(result.name));
        let still_stands = |old: &TestResult| {
            old.outcome > Outcome::Pass
                && ((result.outcome == Outcome::Skipped && old.ran())
                    || (is_narrow && !old.facts.partial)
                    || (old.facts.compared && !result.facts.compared))
        };
        let exists = |id: &String| {
            gpus.iter()
                .flat_map(|gpu| &gpu.mig_instances)
                .any(|all| all.contains(id))
        };
        let is_other_instance = |old: &TestResult| {
            result.instance.is_some()
                && old.instance != result.instance
                && old.instance.as_ref().is_some_and(exists)
        };
        let same_target = |old: &TestResult| {
            old.name == result.name && old.subject.is(&result.subject) && !is_other_instance(old)
        };
        self.results
            .retain(|old| !same_target(old) || still_stands(old));
        if result.outcome <= Outcome::Pass && self.results.iter().any(same_target) {
            return;
        }
        // Series and evidence stay in the history of results, which keeps the snapshot small.
        self.results.push(TestResult {
            series: Vec::new(),
            evidence: Default::default(),
            facts: Facts {
                partial: result.facts.partial || is_narrow,
                ..result.facts
            },
            ..result.clone()
        });
        self.results
            .sort_by_key(|result| (result.subject.pci, result.name));
    }

    pub(crate) fn skipped(&self) -> &[Subject] {
        &self.skipped
    }

    /// A test that a GPU cannot run at all leaves it as it was.
    pub(crate) fn note_skips(&mut self, run: &[TestResult], skips_matter: bool) {
        for result in run.iter().filter(|result| result.ran()) {
            self.skipped.retain(|gpu| !gpu.is(&result.subject));
        }
        for result in run
            .iter()
            .filter(|result| skips_matter && result.interrupted)
        {
            if !self.skipped.contains(&result.subject) {
                self.skipped.push(result.subject.clone());
            }
        }
    }

    /// Returns how many there were.
    pub(crate) fn forget(&mut self, which: impl Fn(&TestResult) -> bool) -> usize {
        self.results.extract_if(.., |result| which(result)).count()
    }

    pub(crate) fn from_record(records: Vec<Carried<TestResult>>) -> Self {
        let mut latest = Self::default();
        for record in records {
            match record {
                Carried::Known(result) => latest.results.push(result),
                Carried::Unknown(json) => latest.unreadable.push(json),
            }
        }
        latest
    }

    pub(crate) fn to_record(&self) -> Vec<Carried<TestResult>> {
        let known = self.results.iter().cloned().map(Carried::Known);
        known
            .chain(self.unreadable.iter().cloned().map(Carried::Unknown))
            .collect()
    }
}
