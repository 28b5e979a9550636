//! The tests that end faults: which one to run, on which GPUs, and whether it has passed.

use std::time::Duration;

use super::{
    State,
    faults::{Fault, Source},
    jobs::Run,
    planner::Candidate,
    results::covers,
};
use crate::{
    burn::{is_slow, steps, tests_in},
    catalogue::{Profile, Selection, Test},
    finding::{Check, Clears, Outcome},
    gpu::Gpu,
    run::{RunRequest, TestResult},
    schedule::RETEST,
    time::Period,
};

impl State {
    /// One run for all the faults that wait for the same test.
    pub(super) fn retest(&self) -> Option<Candidate> {
        let failing = || {
            self.seen
                .iter()
                .flat_map(|seen| &seen.checks)
                .filter(|check| check.outcome == Outcome::Fail)
        };
        let is_fit = |gpu: &&Gpu| {
            self.is_idle(gpu) && !failing().any(|check| check.subject.is(&gpu.subject()))
        };
        let ready = |fault: &Fault| {
            let (test, at_least) = self
                .retest_for(fault)
                .filter(|_| fault.retest_at <= self.now.wall)?;
            let (gpus, siblings) = (self.gpus_of(fault), self.siblings_for(fault));
            let needs_gpu = RunRequest {
                what: vec![test],
                ..RunRequest::default()
            }
            .needs_gpu();
            let can_run = !gpus.is_empty()
                && gpus.iter().all(is_fit)
                && (siblings.is_empty() || siblings.iter().any(is_fit));
            (!needs_gpu || can_run).then(|| (test, at_least, fault.id(), [gpus, siblings].concat()))
        };
        if !self.may_try(RETEST) || self.boot_test_pending() {
            return None;
        }
        let mut ready: Vec<_> = self
            .stored
            .faults
            .standing
            .iter()
            .filter_map(ready)
            .collect();
        let test = ready.first()?.0;
        ready.retain(|(other, ..)| *other == test);
        // With a margin, so that the test surely runs for as long as it must.
        let duration = ready
            .iter()
            .filter_map(|(_, at_least, ..)| *at_least)
            .max()
            .map(|least| Period(least.0 + least.0 / 4));
        let wanted = |gpu: &&Gpu| {
            // A copy between GPUs needs the others too.
            is_fit(gpu)
                && (test == Selection::Test(Test::Peer)
                    || ready.iter().any(|(.., gpus)| gpus.contains(gpu)))
        };
        Some(Candidate {
            name: RETEST.into(),
            request: RunRequest {
                what: vec![test],
                duration: duration.filter(|period| !period.0.is_zero()),
                ..RunRequest::default()
            },
            gpus: self
                .seen
                .iter()
                .flat_map(|seen| &seen.gpus)
                .filter(wanted)
                .cloned()
                .collect(),
            for_faults: ready.into_iter().map(|(_, _, id, _)| id).collect(),
        })
    }

    /// A fault that shows under load has not gone while its check warns, or cannot be read.
    pub(super) fn note_lingering_faults(&mut self) {
        let checks = || self.seen.iter().flat_map(|seen| &seen.checks);
        for fault in &self.stored.faults.standing {
            let shows_under_load = fault.source == Source::Check
                && matches!(
                    fault.clears(),
                    Clears::Retest {
                        test: Selection::Profile(_),
                        ..
                    }
                );
            if shows_under_load
                && checks().any(|check| fault.is_about(check) && check.outcome > Outcome::Pass)
            {
                self.work.saw_fault(&fault.id());
            }
        }
    }

    pub(super) fn close_retested_faults(&mut self, run: &Run) {
        let retested = |fault: &&Fault| {
            !run.faults_seen.contains(&fault.id())
                && self.was_compared(fault, run)
                && self.retest_for(fault).is_some_and(|(test, at_least)| {
                    // A test's own fault says how long it took to show.
                    (fault.source == Source::Test || has_usual_length(&run.request, test))
                        && passed(run, &self.gpus_of(fault), test, at_least)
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

    /// The GPUs beside which `fault` must be retested; one of them is enough.
    pub(super) fn siblings_for(&self, fault: &Fault) -> Vec<&Gpu> {
        let own = self.gpus_of(fault);
        let is_like = |gpu: &Gpu, own: &Gpu| {
            own.name == gpu.name
                && fault
                    .own_test()
                    .is_none_or(|test| self.can_vouch(gpu, own, test))
        };
        let is_sibling = |gpu: &&Gpu| {
            gpu.present && !own.contains(gpu) && own.iter().any(|own| is_like(gpu, own))
        };
        let gpus = self.seen.iter().flat_map(|seen| &seen.gpus);
        // With MIG on and no instance, a GPU runs no test.
        gpus.filter(|gpu| fault.advice.needs_siblings && gpu.mig_instances != Some(Vec::new()))
            .filter(is_sibling)
            .collect()
    }

    /// Whether `run` made the comparison that `fault` needs, if any, and found its GPU no slower.
    fn was_compared(&self, fault: &Fault, run: &Run) -> bool {
        if let Some(test) = fault.own_test() {
            return self.agreed_with_equals(fault, test, run);
        }
        let results = || {
            run.results
                .iter()
                .filter(|result| result.name.word() == fault.name)
        };
        let took_part =
            |gpu: &&Gpu| results().any(|result| result.ran() && result.subject.is(&gpu.subject()));
        let still_slow = fault.advice.needs_siblings
            && results().any(|result| result.subject.is(&fault.subject) && is_slow(result));
        let siblings = self.siblings_for(fault);
        !still_slow && (siblings.is_empty() || siblings.iter().any(took_part))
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
            Clears::Retest {
                test: Selection::Test(test),
                ..
            } if self.config.tests.own.lacks(test) => None,
            Clears::Retest { test, at_least } => {
                let turns = self.gpus_of(fault).into_iter().map(Gpu::turns).max();
                Some((
                    test,
                    at_least.map(|each| Period(each.0 * turns.unwrap_or(1))),
                ))
            }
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
    fn gpus_of(&self, fault: &Fault) -> Vec<&Gpu> {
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

/// Whether `run` did `wanted` to its end on every one of `gpus`, and found nothing that drains.
fn passed(run: &Run, gpus: &[&Gpu], wanted: Selection, at_least: Option<Period>) -> bool {
    let tests = match wanted {
        Selection::Test(test) => vec![test],
        Selection::Profile(_) => tests_in(&[wanted]),
    };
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
            // A toolkit or an MPI that the site does not require must not keep a fault standing.
            let is_decisive = wanted == Selection::Test(result.name)
                && !matches!(result.name, Test::Toolchain | Test::Mpi);
            result.interrupted
                || result.outcome == Outcome::Unknown
                || (is_decisive && crate::burn::left_a_family_out(result))
                || (result.outcome == Outcome::Fail && (is_decisive || result.advice.is_some()))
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

/// Whether `request` gives the tests of `wanted` as long as a plain `standard` does.
fn has_usual_length(request: &RunRequest, wanted: Selection) -> bool {
    let tests = tests_in(&[wanted]);
    let length = |request: &RunRequest| -> Duration {
        let steps = steps(request, 1.0).into_iter();
        let wanted = steps.filter(|step| tests.contains(&step.test));
        wanted.map(|step| step.duration).sum()
    };
    let standard = RunRequest {
        what: vec![Selection::Profile(Profile::Standard)],
        ..RunRequest::default()
    };
    length(request) >= length(&standard)
}
