//! Chooses the next job that the node runs by itself. A user's job always comes first.

use std::time::Duration;

use jiff::SignedDuration;

use super::{Start, State, jobs::Run};
use crate::{
    config::Config,
    gpu::Gpu,
    rules::Occasion,
    run::{RunRequest, TestResult},
    schedule::{Calendar, RETEST, SUSPECT, ScheduleEntry},
    scheduler::Kind,
};

/// How old a survey may be and still say that a GPU is idle.
const FRESH: Duration = Duration::from_secs(30);
/// How often a job that comes to no result is run before it waits for its next time.
const TRIES: u32 = 3;

pub(super) struct Candidate {
    pub name: String,
    pub request: RunRequest,
    pub gpus: Vec<Gpu>,
    pub for_faults: Vec<String>,
}

pub(super) fn calendar<'a>(start: &'a Start, config: &Config) -> Calendar<'a> {
    Calendar {
        host: &start.node,
        local_zone: &start.local_zone,
        spread: config.schedule.spread.0,
    }
}

impl State {
    pub(super) fn clock_stepped(&mut self, step: SignedDuration) {
        let calendar = calendar(&self.start, &self.config);
        self.stored
            .schedule
            .clock_stepped(step, &self.config.jobs, &calendar, self.now.wall);
        for fault in &mut self.stored.faults.standing {
            fault.retest_at = fault.retest_at.checked_add(step).unwrap_or(self.now.wall);
        }
    }

    pub(super) fn start_scheduled_job(&mut self) {
        if self.is_alone() {
            return;
        }
        self.update_ledger();
        self.watch_boot_test();
        if self.why_jobs_wait().is_some() {
            return;
        }
        let Some(candidate) = self
            .retest()
            .or_else(|| self.owed_job())
            .or_else(|| self.suspect_test())
        else {
            return;
        };
        let fresh = self.polling.looked.is_some_and(|looked| {
            looked >= self.work.look_after && looked + FRESH > self.now.uptime
        });
        if fresh {
            let run = self.work.prepare(&candidate.name, candidate.request);
            self.launch(Run {
                gpus: candidate.gpus,
                for_faults: candidate.for_faults,
                ..run
            });
        } else if !self.polling.is_out() {
            self.polling.want(Occasion::Poll);
        }
    }

    fn update_ledger(&mut self) {
        let config = std::sync::Arc::clone(&self.config);
        self.stored
            .schedule
            .advance(&config.jobs, &calendar(&self.start, &config), self.now.wall);
        let can_see = self.seen.as_ref().is_some_and(|seen| seen.driver_answers)
            || config.node.expected_gpus == Some(0);
        for (name, job) in &config.jobs {
            if can_see
                && job.request().needs_gpu()
                && self
                    .owed_gpus(name, job)
                    .is_some_and(|gpus| gpus.is_empty())
            {
                self.settle_job(name);
            }
        }
    }

    /// Why no scheduled job may start at present, if so.
    pub(super) fn why_jobs_wait(&self) -> Option<&'static str> {
        let tests_can_yield = self.claims.prolog_seen || !self.config.schedule.needs_prolog;
        if self.stored.pause.is_some() {
            Some("gpunode is paused")
        } else if self.seen.as_ref().is_none_or(|seen| seen.settling) {
            Some("the node is still coming up")
        } else if tests_can_yield
            || self.boot_test_pending()
            || (self.is_drained_for_real() && self.is_empty())
        {
            None
        } else {
            Some(
                "no prolog has run here, and a GPU that a job holds can look idle, so jobs run only at boot or while the node is \
                 drained and empty. To turn on the rest, wire in your scheduler's prolog (gpunodectl hook), or set \
                 needs-prolog = false under [schedule]",
            )
        }
    }

    /// Whether no batch job runs here, nor can start, as far as anyone says.
    pub(super) fn is_empty(&self) -> bool {
        let scheduler_agrees = self.config.scheduler.kind == Kind::None
            || self
                .scheduler
                .as_ref()
                .is_some_and(|view| view.drained_and_empty);
        scheduler_agrees && !self.shows_users()
    }

    pub(super) fn shows_users(&self) -> bool {
        // Our own test makes its GPUs look busy.
        let survey_is_clean =
            !self.work.is_running() && self.polling.looked >= Some(self.work.look_after);
        !self.claims.jobs.is_empty()
            || (survey_is_clean
                && self
                    .seen
                    .iter()
                    .flat_map(|seen| &seen.gpus)
                    .any(|gpu| gpu.busy))
    }

    pub(super) fn is_idle(&self, gpu: &Gpu) -> bool {
        let driver_answers = self.seen.as_ref().is_some_and(|seen| seen.driver_answers);
        driver_answers && gpu.present && !gpu.busy && !self.claims.cover(gpu.pci)
    }

    pub(super) fn may_try(&self, name: &str) -> bool {
        self.work
            .retry_at
            .get(name)
            .is_none_or(|&time| time <= self.now.uptime)
            && self
                .stored
                .schedule
                .get(name)
                .is_none_or(|account| account.took_node_down.is_none())
    }

    /// The GPUs that `job` still owes a run; `None` if it owes none at this hour. A card with a
    /// fault is left to its retest, unless something prompted the job.
    fn owed_gpus(&self, name: &str, job: &ScheduleEntry) -> Option<Vec<&Gpu>> {
        let owed = self.stored.schedule.payable(
            name,
            job,
            &calendar(&self.start, &self.config),
            self.now.wall,
        )?;
        let is_faulty = |gpu: &Gpu| {
            self.stored
                .faults
                .real()
                .any(|fault| fault.subject.is(&gpu.subject()))
        };
        let gpus = self.seen.iter().flat_map(|seen| &seen.gpus);
        Some(
            gpus.filter(|gpu| {
                gpu.present && !owed.done.contains(&gpu.uuid) && (owed.prompted || !is_faulty(gpu))
            })
            .collect(),
        )
    }

    /// The owed job that has waited longest, of those that can run now.
    fn owed_job(&self) -> Option<Candidate> {
        let candidates = self.config.jobs.iter().filter_map(|(name, job)| {
            let gpus: Vec<Gpu> = self
                .owed_gpus(name, job)?
                .into_iter()
                .filter(|gpu| self.is_idle(gpu))
                .cloned()
                .collect();
            let owed = self.stored.schedule.get(name)?.owed.as_ref()?;
            let request = job.request();
            let can_run = self.may_try(name)
                && (!gpus.is_empty() || !request.needs_gpu())
                // The boot gate waits for no routine job.
                && (owed.prompted || !self.boot_test_pending())
                && (self.overdue_job() != Some(name) || self.is_empty());
            let order = (!owed.prompted, owed.since);
            can_run.then(|| {
                (
                    order,
                    Candidate {
                        name: name.clone(),
                        request,
                        gpus,
                        for_faults: Vec::new(),
                    },
                )
            })
        });
        candidates
            .min_by_key(|(order, _)| *order)
            .map(|(_, candidate)| candidate)
    }

    /// The job for which the site lets the node be drained.
    pub(super) fn overdue_job(&self) -> Option<&String> {
        let calendar = calendar(&self.start, &self.config);
        // A drain would never end if the job cannot start on an empty node either.
        let driver_is_silent = self.seen.as_ref().is_some_and(|seen| !seen.driver_answers);
        let is_overdue = |(name, job): &(&String, &ScheduleEntry)| {
            !(driver_is_silent && job.request().needs_gpu())
                && job.drain_when_overdue.is_some_and(|patience| {
                    self.stored
                        .schedule
                        .payable(name, job, &calendar, self.now.wall)
                        .is_some_and(|owed| self.now.since(owed.since) >= patience.0)
                })
        };
        self.config
            .jobs
            .iter()
            .find(is_overdue)
            .map(|(name, _)| name)
            .filter(|_| !self.config.node.observe_only)
    }

    /// Whether to stop trying a job that keeps coming to no result, until its next time.
    fn gives_up_on(&mut self, run: &Run) -> bool {
        let drains = self.overdue_job() == Some(&run.name);
        let is_blind = run.results.iter().any(TestResult::is_blind_spot);
        // On a node that was emptied for it, no batch job can be what interrupts a test.
        if !(is_blind || (drains && run.was_interrupted())) {
            self.work.fruitless.remove(&run.name);
            return false;
        }
        let tries = self.work.fruitless.entry(run.name.clone()).or_default();
        *tries = tries.saturating_add(1);
        *tries >= TRIES || (is_blind && (drains || run.name == RETEST))
    }

    pub(super) fn scheduled_job_ended(&mut self, run: &Run) {
        let drains = self.overdue_job() == Some(&run.name);
        let gives_up = self.gives_up_on(run);
        let is_owed = |result: &TestResult| {
            !run.cancelled
                && match result.interrupted {
                    true => !(gives_up && drains),
                    false => result.is_blind_spot() && !gives_up,
                }
        };
        let finished = run.gpus_without(is_owed);
        let complete = !run.results.iter().any(is_owed);
        if !complete {
            let tries = self.work.fruitless.get(&run.name);
            let wait =
                self.config.schedule.retry_after.0 * tries.map_or(1, |&tries| tries.min(TRIES));
            self.work
                .retry_at
                .insert(run.name.clone(), self.now.uptime + wait);
        }
        match run.name.as_str() {
            RETEST if complete => run.for_faults.iter().for_each(|id| self.back_off(id)),
            RETEST => {}
            SUSPECT => self.release_suspects(run, &finished),
            name if run.cancelled || (complete && !run.request.needs_gpu()) => {
                self.settle_job(name)
            }
            name => {
                if let Some(owed) = &mut self.stored.schedule.account(name).owed {
                    owed.done
                        .extend(finished.iter().map(|gpu| gpu.uuid.clone()));
                }
                self.update_ledger();
            }
        }
    }

    pub(super) fn settle_job(&mut self, name: &str) {
        if let Some(job) = self.config.jobs.get(name) {
            self.stored.schedule.settle(
                name,
                job,
                &calendar(&self.start, &self.config),
                self.now.wall,
            );
        }
    }
}
