//! When jobs stop waiting for a proof because the node already has jobs. The proof stays owed.

use super::{cause::Cause, debt::Debt, list::Owed};
use crate::{gpu::Gpu, rules::Assessment, scheduler::Claims};

impl Owed {
    /// A daemon that starts on a node which is taking jobs must not drain it. Returns whether jobs
    /// were waiting for a boot test.
    pub(crate) fn spare_a_working_node(&mut self) -> bool {
        let spared_boot_test = self.let_jobs_pass(|debt| debt.cause.is_boot());
        self.let_jobs_pass(|debt| matches!(debt.cause, Cause::Change(_) | Cause::NewDriver));
        spared_boot_test
    }

    /// For the first look after a pause or a start: a job that is there already has outlasted it.
    pub(crate) fn spare_gpus_in_use(&mut self, seen: &Assessment, claims: &Claims, is_start: bool) {
        let is_in_use = |gpu: &Gpu| gpu.busy || claims.cover(gpu.pci);
        self.let_jobs_pass(|debt| {
            let predates_job =
                debt.cause == Cause::Unpause || (is_start && debt.cause == Cause::NewCard);
            predates_job && is_on(debt, seen, is_in_use)
        });
    }

    /// Some sites make a GPU usable only in each job's prolog, so that it can never be tested.
    pub(crate) fn spare_gpus_that_jobs_set_up(&mut self, seen: &Assessment, claims: &Claims) {
        let is_set_up_by_job =
            |gpu: &Gpu| gpu.present && !gpu.can_be_tested() && claims.cover(gpu.pci);
        self.let_jobs_pass(|debt| !debt.cause.is_fault() && is_on(debt, seen, is_set_up_by_job));
    }
}

fn is_on(debt: &Debt, seen: &Assessment, which: impl Fn(&Gpu) -> bool) -> bool {
    debt.proof.needs_gpu() && seen.gpus_of(&debt.subject).into_iter().any(which)
}
