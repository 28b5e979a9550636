//! What test results change: the latest results, and the faults that a retest ends.

use super::{
    Effect, State,
    faults::{Fault, Source},
    jobs::Run,
};
use crate::{
    burn::tests_in,
    finding::{Check, Clears, Outcome},
    gpu::Gpu,
    job::{JobRequest, Profile, Selection, Test, TestResult},
    time::Period,
};

impl State {
    pub(super) fn take_result(&mut self, result: &TestResult, request: &JobRequest) {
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

    fn keep_as_latest(&mut self, result: &TestResult, request: &JobRequest) {
        let latest = &mut self.stored.tests;
        let same_test =
            |old: &TestResult| old.name == result.name && old.subject.is(&result.subject);
        // A skip says nothing new, and a narrower probe does not answer a wider one's complaint.
        let says_less =
            result.outcome == Outcome::Skipped || !covers(request, Selection::Test(result.name));
        let complaint_stands = |old: &TestResult| {
            same_test(old) && old.ran() && old.outcome > result.outcome.max(Outcome::Pass)
        };
        if says_less && latest.iter().any(complaint_stands) {
            return;
        }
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
        latest.retain(|old| !same_test(old) || is_sibling(old));
        // Series and evidence stay in the history of results, which keeps the snapshot small.
        latest.push(TestResult {
            series: Vec::new(),
            evidence: Default::default(),
            ..result.clone()
        });
        latest.sort_by_key(|result| (result.subject.pci, result.name));
    }

    pub(super) fn close_retested_faults(&mut self, run: &Run) {
        let retested = |fault: &&Fault| {
            !run.faults_seen.contains(&fault.id())
                && self.retest_for(fault).is_some_and(|(test, at_least)| {
                    passed(run, &self.gpus_of(fault), test, at_least)
                })
        };
        let passed: Vec<Fault> = self
            .stored
            .faults
            .standing
            .iter()
            .filter(retested)
            .cloned()
            .collect();
        self.close_faults("its retest passed", |fault| passed.contains(fault));
    }

    /// The test that would end `fault` now, and how long it must run.
    pub(super) fn retest_for(&self, fault: &Fault) -> Option<(Selection, Option<Period>)> {
        let seen = self.seen.as_ref()?;
        let failing = |check: &&Check| check.outcome == Outcome::Fail;
        if seen
            .checks
            .iter()
            .filter(failing)
            .any(|check| fault.is_about(check))
        {
            return None;
        }
        match *fault.clears() {
            Clears::Retest { test, at_least } => Some((test, at_least)),
            Clears::Reboot { test } => {
                let node_is_whole = seen.gpus.iter().all(|gpu| gpu.present)
                    && !seen
                        .checks
                        .iter()
                        .filter(failing)
                        .any(|check| check.subject.pci.is_none());
                (fault.boot_id != self.start.boot_id && node_is_whole).then_some((test, None))
            }
            Clears::Itself | Clears::Operator => None,
        }
    }

    /// The fault's card, or every card if it is about the node or a switch.
    pub(super) fn gpus_of(&self, fault: &Fault) -> Vec<&Gpu> {
        let gpus = || self.seen.iter().flat_map(|seen| &seen.gpus);
        let own: Vec<&Gpu> = gpus()
            .filter(|gpu| gpu.subject().is(&fault.subject))
            .collect();
        if own.is_empty() && fault.subject.gpu.is_none() {
            gpus().collect()
        } else {
            own
        }
    }
}

/// Whether a job with this request does all that `wanted` does.
fn covers(request: &JobRequest, wanted: Selection) -> bool {
    let has_profile = |least| {
        request
            .what
            .iter()
            .any(|&what| matches!(what, Selection::Profile(profile) if profile >= least))
    };
    let includes = |test| tests_in(&request.what).contains(&test);
    match wanted {
        Selection::Profile(profile) => has_profile(profile),
        // `quick` probes only the driver's JIT, and `--cuda` only one toolkit.
        Selection::Test(Test::Toolchain) => {
            request.cuda.is_none()
                && (request.what.contains(&wanted) || has_profile(Profile::Standard))
        }
        Selection::Test(Test::Mpi) => {
            request.mpicc.is_none() && request.mpirun.is_none() && includes(Test::Mpi)
        }
        Selection::Test(test) => includes(test),
    }
}

/// Whether `run` did `wanted` to its end on every one of `gpus`, and found nothing that drains.
fn passed(run: &Run, gpus: &[&Gpu], wanted: Selection, at_least: Option<Period>) -> bool {
    let tests = tests_in(&[wanted]);
    let needed = at_least.unwrap_or_default().0.as_secs_f64();
    let passed_on = |gpu: Option<&Gpu>| {
        let on_subject =
            |result: &&TestResult| gpu.is_none_or(|gpu| gpu.subject().is(&result.subject));
        let results: Vec<&TestResult> = run
            .results
            .iter()
            .filter(|result| tests.contains(&result.name))
            .filter(on_subject)
            .collect();
        let spoils = |result: &&TestResult| {
            result.interrupted
                || result.outcome == Outcome::Unknown
                || (result.outcome == Outcome::Fail && result.advice.is_some())
        };
        let good = || results.iter().filter(|result| result.ran());
        !results.iter().any(spoils)
            && good().next().is_some()
            && good().map(|result| result.seconds).sum::<f64>() >= needed
    };
    covers(&run.request, wanted)
        && match wanted {
            Selection::Test(Test::Mpi) => passed_on(None),
            _ => !gpus.is_empty() && gpus.iter().all(|gpu| passed_on(Some(gpu))),
        }
}
