//! GPUs that the kernel log has cast doubt on. Only their test can drain the node.

use super::{State, jobs::Run, planner::Candidate, results::covers};
use crate::{
    catalogue::{Profile, Selection},
    finding::{Check, Subject},
    gpu::Gpu,
    report::SUSPECT_CHECK,
    run::RunRequest,
    schedule::SUSPECT,
};

pub(super) const TEST: Selection = Selection::Profile(Profile::Standard);

impl State {
    /// A suspect that is no GPU, such as a switch, stands for all of them.
    fn gpus_behind(&self, suspect: &Subject) -> Vec<&Gpu> {
        let all = || self.seen.iter().flat_map(|seen| &seen.gpus);
        match all().find(|gpu| suspect.is(&gpu.subject())) {
            Some(gpu) => vec![gpu],
            None => all().collect(),
        }
    }

    fn suspect_gpus(&self) -> Vec<&Gpu> {
        let suspects = &self.stored.suspects;
        let is_suspect = |gpu: &&Gpu| {
            suspects
                .iter()
                .any(|suspect| self.gpus_behind(suspect).contains(gpu))
        };
        let gpus = self.seen.iter().flat_map(|seen| &seen.gpus);
        gpus.filter(|gpu| gpu.present).filter(is_suspect).collect()
    }

    pub(super) fn suspect_test(&self) -> Option<Candidate> {
        let idle = self
            .suspect_gpus()
            .into_iter()
            .filter(|gpu| self.is_idle(gpu));
        let gpus: Vec<Gpu> = idle.cloned().collect();
        (!gpus.is_empty() && self.may_try(SUSPECT) && !self.boot_test_pending()).then(|| {
            Candidate {
                name: SUSPECT.into(),
                request: RunRequest {
                    what: vec![TEST],
                    ..RunRequest::default()
                },
                gpus,
                for_faults: Vec::new(),
            }
        })
    }

    /// Any job that gave a suspect its test will do. `finished` are the GPUs that it is done with.
    pub(super) fn release_suspects(&mut self, run: &Run, finished: &[&Gpu]) {
        let was_tested = |suspect: &Subject| {
            let is_finished = |gpu: &&Gpu| {
                finished
                    .iter()
                    .any(|done| done.subject().is(&gpu.subject()))
            };
            let gpus = self.gpus_behind(suspect);
            // A switch's test does not wait for a time when every GPU is idle.
            let stood_for_all =
                gpus.len() > 1 && run.name == SUSPECT && finished.len() == run.gpus.len();
            stood_for_all || gpus.iter().all(is_finished)
        };
        if covers(&run.request, TEST) && !finished.is_empty() {
            let left = self
                .stored
                .suspects
                .iter()
                .filter(|suspect| !was_tested(suspect));
            self.stored.suspects = left.cloned().collect();
        }
    }

    /// What the suspects' test waits for, and how to run it now; `None` if none waits.
    pub(super) fn why_suspects_wait(&self) -> Option<String> {
        let numbers = Vec::from_iter(self.suspect_gpus().iter().map(|gpu| gpu.index.to_string()));
        let is_running = self
            .work
            .running
            .as_ref()
            .is_some_and(|run| run.name == SUSPECT);
        let wait = match self.why_jobs_wait() {
            Some(_) => "scheduled jobs are held back",
            None => "it waits for its turn on an idle GPU",
        };
        (!numbers.is_empty() && !is_running).then(|| {
            format!(
                "{wait}; gpunodectl diag {TEST} --gpu {} runs it now",
                numbers.join(",")
            )
        })
    }

    /// Skipped, since users' bugs can be all that lies behind the doubt.
    pub(super) fn suspect_checks(&self) -> Vec<Check> {
        let Some(why) = self.why_suspects_wait() else {
            return Vec::new();
        };
        let detail = format!("the kernel log calls for a test, but {why}");
        let check = |gpu: &Gpu| Check::skipped(SUSPECT_CHECK, gpu.subject(), &detail);
        self.suspect_gpus().into_iter().map(check).collect()
    }
}
