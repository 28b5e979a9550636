//! What is special about the results and faults of a site's own tests.

use super::{State, faults::Fault, jobs::Run};
use crate::{
    catalogue::{Selection, Test},
    finding::{Clears, Outcome},
    gpu::Gpu,
    run::TestResult,
};

impl Fault {
    /// The site's own test that opened it, if one did.
    pub(super) fn own_test(&self) -> Option<Test> {
        match self.advice.clears {
            Clears::Retest {
                test: Selection::Test(test),
                ..
            } if test.is_own() => Some(test),
            _ => None,
        }
    }
}

impl State {
    /// No pass can answer the complaint of a test that has left the config. A failure stays, as
    /// its fault does.
    pub(super) fn forget_removed_tests(&mut self) {
        let own = &self.config.tests.own;
        let tests = &mut self.stored.tests;
        tests.retain(|result| !own.lacks(result.name) || result.advice.is_some());
    }

    /// Whether agreeing with `other` would say that `faulty` is sound. Two cards can be wrong alike.
    pub(super) fn can_vouch(&self, other: &Gpu, faulty: &Gpu, test: Test) -> bool {
        let has_failed =
            |fault: &Fault| fault.own_test() == Some(test) && fault.subject.is(&other.subject());
        other.mig_instances.is_some() == faulty.mig_instances.is_some()
            && !self.stored.faults.real().any(has_failed)
    }

    /// Whether the GPU of `fault` gave the output of its equals in `run`. Repeating its own is not
    /// enough, since a GPU can be wrong in the same way each time.
    pub(super) fn agreed_with_equals(&self, fault: &Fault, test: Test, run: &Run) -> bool {
        let passes = || {
            let results = run.results.iter();
            results.filter(|result| result.name == test && result.outcome == Outcome::Pass)
        };
        let vouches = |gpu: &&Gpu| passes().any(|pass| pass.subject.is(&gpu.subject()));
        // Under MIG, the instance that failed may not be the one that had equals this time.
        let still_complains = |result: &TestResult| {
            result.name == test
                && result.subject.is(&fault.subject)
                && result.outcome > Outcome::Pass
        };
        let siblings = self.siblings_for(fault);
        passes().any(|pass| pass.compared && pass.subject.is(&fault.subject))
            && (siblings.is_empty() || siblings.iter().any(vouches))
            && !self.stored.tests.iter().any(still_complains)
    }
}
