//! What test results change: the faults that they open, and the latest results.

use super::{Effect, State, faults::Source};
use crate::{
    burn::{includes, tests_in},
    catalogue::{Profile, Selection, Test},
    finding::{Advice, Blame, Check, Outcome},
    run::{RunRequest, TestResult},
};

impl State {
    pub(super) fn take_result(&mut self, result: &TestResult, request: &RunRequest) {
        if result.interrupted {
            return;
        }
        self.effects.push(Effect::Keep(Box::new(result.clone())));
        if result.outcome > Outcome::Pass {
            self.record(
                "test",
                result.subject.clone(),
                &format!("{} {}: {}", result.name, result.outcome, result.detail),
            );
        }
        if is_trial(result, request) {
            return;
        }
        if let (Outcome::Fail, Some(advice)) = (result.outcome, &result.advice) {
            let check = Check::fail(
                result.name.word(),
                result.subject.clone(),
                &result.detail,
                advice.clone(),
            );
            self.raise(&check, Source::Test);
        }
        self.keep_as_latest(result, request);
    }

    fn keep_as_latest(&mut self, result: &TestResult, request: &RunRequest) {
        let latest = &mut self.stored.tests;
        let same_test =
            |old: &TestResult| old.name == result.name && old.subject.is(&result.subject);
        // A skip says nothing new, and a narrower probe does not answer a wider one's complaint.
        let is_narrow = !covers(request, Selection::Test(result.name));
        let was_narrow = |old: &TestResult| old.metrics.get("complete") == Some(&0.0);
        let still_stands = |old: &TestResult| {
            old.outcome > Outcome::Pass
                && ((result.outcome == Outcome::Skipped && old.ran())
                    || (is_narrow && !was_narrow(old))
                    || (old.compared && !result.compared))
        };
        let gpus = self.seen.iter().flat_map(|seen| &seen.gpus);
        let instances: Vec<&String> = gpus
            .flat_map(|gpu| gpu.mig_instances.iter().flatten())
            .collect();
        let is_sibling = |old: &TestResult| {
            result.instance.is_some()
                && old.instance != result.instance
                && old
                    .instance
                    .as_ref()
                    .is_some_and(|id| instances.contains(&id))
        };
        let same_target = |old: &TestResult| same_test(old) && !is_sibling(old);
        latest.retain(|old| !same_target(old) || still_stands(old));
        if result.outcome <= Outcome::Pass && latest.iter().any(same_target) {
            return;
        }
        // Series and evidence stay in the history of results, which keeps the snapshot small.
        latest.push(TestResult {
            series: Vec::new(),
            evidence: Default::default(),
            ..result.clone()
        });
        latest.sort_by_key(|result| (result.subject.pci, result.name));
    }
}

/// Whether `result` is about a toolkit or an MPI that `request` named in place of the site's, and
/// so says nothing about the node.
pub(super) fn is_trial(result: &TestResult, request: &RunRequest) -> bool {
    let blames_node = |advice: &Advice| matches!(advice.blame, Blame::Hardware | Blame::Driver);
    match result.name {
        Test::Toolchain => {
            request.cuda.is_some() && !result.advice.as_ref().is_some_and(blames_node)
        }
        Test::Mpi => request.mpicc.is_some() || request.mpirun.is_some(),
        _ => false,
    }
}

/// Whether a job with this request does all that `wanted` does.
pub(super) fn covers(request: &RunRequest, wanted: Selection) -> bool {
    let has_profile = |least| {
        request
            .what
            .iter()
            .any(|&what| matches!(what, Selection::Profile(profile) if profile >= least))
    };
    let has_test = |test| tests_in(&request.what).contains(&test);
    match wanted {
        Selection::Profile(profile) => has_profile(profile),
        // `quick` probes only the driver's JIT, and `--cuda` only one toolkit.
        Selection::Test(Test::Toolchain) => {
            request.cuda.is_none()
                && (request.what.contains(&wanted) || has_profile(Profile::Standard))
        }
        Selection::Test(Test::Mpi) => {
            request.mpicc.is_none() && request.mpirun.is_none() && has_test(Test::Mpi)
        }
        Selection::Test(test @ Test::Own(_)) => {
            request.what.iter().any(|&what| includes(what, test))
        }
        Selection::Test(test) => has_test(test),
    }
}
