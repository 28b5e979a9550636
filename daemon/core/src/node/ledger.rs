//! Writes what happens to each card into the ledger.

use jiff::Timestamp;

use super::{Effect, Refusal, State};
use crate::{
    batch_jobs::Signs,
    faults::Fault,
    finding::{Blame, Check, Outcome},
    gpu::{self, Gpu},
    history::Kind,
    kernel_log::{Batch, Response},
    ledger::{Entry, Failure, Served, Sign, Span, Tested, Weight},
    rules::Assessment,
    run::TestResult,
    runs::Run,
};

impl State {
    /// Since when the daemon has been watching without a break, if it is.
    pub fn watching_since(&self) -> Option<Timestamp> {
        self.watching.since()
    }

    /// What to ask the ledger for the jobs that the GPU `id` has served since it last passed.
    pub fn served_since(&self, id: &str) -> Result<Served, Refusal> {
        let gpus = self.known_gpus();
        let gpu = gpu::select(&gpus, id).map_err(Refusal::Invalid)?;
        let failed = self.faults.real().filter(|fault| gpu.is(fault.subject()));
        let test = failed
            .filter_map(Fault::test)
            .min_by_key(|&test| self.passes.last(&gpu.uuid, Some(test)));
        Ok(Served {
            gpu: gpu.uuid.clone(),
            test: test.map(|test| test.to_string()),
            last_passed: self.passes.last(&gpu.uuid, test),
            ..Served::default()
        })
    }

    pub(super) fn follow_watching(&mut self) {
        let is_watching = self.may_work()
            && !self.first_look_is_pending()
            && self.kernel_log.is_followed()
            && self.poller.overdue_by(self.now).is_none();
        let has_jobs = self.roster.running().next().is_some();
        let span = self.watching.follow(is_watching, has_jobs, self.now.wall);
        self.outbox
            .extend(span.map(Entry::Watched).map(Effect::Ledger));
    }

    pub(super) fn write_watching_so_far(&mut self) {
        let span = self.watching.until(self.now.wall);
        self.outbox
            .extend(span.map(Entry::Watched).map(Effect::Ledger));
    }

    pub(super) fn add_sign(&mut self, sign: Sign) {
        if let Some(uuid) = sign.gpu.as_ref().filter(|_| sign.weight > Weight::Remark) {
            self.passes.doubt(uuid);
        }
        let sign = self.signs.add(sign);
        self.outbox.push(Effect::Ledger(Entry::Sign(sign)));
    }

    /// `is_replay`: the records may be from any time since the boot, and so from any job.
    pub(super) fn note_records(&mut self, batch: &Batch, is_replay: bool) {
        let (gpus, config) = (self.known_gpus(), self.config.clone());
        for repeated in &batch.records {
            let rating = repeated.record.topic.rate(&config.kernel_log);
            for pci in repeated.concerns() {
                let gpu = gpus
                    .iter()
                    .find(|gpu| Some(gpu.pci.slot()) == pci.map(|pci| pci.slot()));
                if rating.response > Response::Ignore && gpu.is_some() == pci.is_some() {
                    if is_replay {
                        self.signs.begin_afresh(|_| true);
                    }
                    self.add_sign(Signs::of_record(repeated, rating, gpu, is_replay, self.now));
                }
            }
        }
        if is_replay {
            self.signs.begin_afresh(|_| true);
        }
    }

    /// From the last poll until now.
    fn since_last_poll(&self) -> Span {
        Span {
            from: self.polled.unwrap_or(self.now.wall).min(self.now.wall),
            to: self.now.wall,
        }
    }

    pub(super) fn note_failed_check(&mut self, check: &Check) {
        if let Some(sign) = Signs::of_failed_check(check, self.since_last_poll()) {
            self.add_sign(sign);
        }
    }

    /// Follows a survey, whose faults have been opened.
    pub(super) fn note_readings(&mut self, before: Option<&Assessment>, seen: &Assessment) {
        let span = self.since_last_poll();
        self.polled = Some(self.now.wall);
        for gpu in &seen.gpus {
            let earlier =
                before.and_then(|before| before.gpus.iter().find(|old| old.uuid == gpu.uuid));
            if let Some(earlier) =
                earlier.filter(|_| self.roster.on(&gpu.subject()).next().is_some())
            {
                Signs::of_readings(earlier, gpu, span)
                    .into_iter()
                    .for_each(|sign| self.add_sign(sign));
            }
        }
        let has_tests = self
            .config
            .jobs
            .values()
            .any(|entry| entry.enabled && entry.after_job);
        for ended in self
            .roster
            .take_ended_before(self.poller.looked().unwrap_or_default())
        {
            if has_tests {
                self.leftovers.look_for(ended);
            }
        }
        let is_taken = |gpu: &Gpu| {
            self.claims.cover(gpu.pci)
                || self.roster.has_just_left(&gpu.uuid)
                || self.runs.running().any(|run| run.holds(gpu))
                || (!self.poller.is_up_to_date()
                    && self.runs.unfinished().any(|run| run.holds(gpu)))
        };
        self.leftovers.judge(&seen.gpus, is_taken);
    }

    /// At once, since the daemon may not outlive the retry.
    pub(super) fn note_failure(&mut self, result: &TestResult, began: Timestamp) {
        let advice = result
            .advice
            .as_ref()
            .filter(|_| result.outcome == Outcome::Fail);
        let advice =
            advice.filter(|advice| matches!(advice.blame, Blame::Hardware | Blame::Driver));
        let (Some(advice), Some(uuid)) = (advice, &result.subject.gpu) else {
            return;
        };
        let last_passed = self.passes.last(uuid, Some(result.name));
        self.outbox.push(Effect::Ledger(Entry::Tested(Tested {
            gpu: uuid.clone(),
            began,
            tests: result.name.to_string(),
            failure: Some(Failure {
                meaning: result.meaning(),
                last_passed,
                is_wrong_answer: advice.wrong_answer,
            }),
        })));
        if advice.wrong_answer {
            self.outbox.push(Effect::ListServed(Served {
                gpu: uuid.clone(),
                test: Some(result.name.to_string()),
                last_passed,
                ..Served::default()
            }));
        }
    }

    pub(super) fn note_passes(&mut self, run: &Run) {
        let request = &run.order.request;
        for gpu in &run.order.gpus {
            let own = run.results.iter().filter(|result| gpu.is(&result.subject));
            let own = Vec::from_iter(own.filter(|result| !request.is_trial(result)));
            if self
                .passes
                .note_run(&gpu.uuid, (request, run.since), &own, &self.config.jobs)
            {
                self.outbox.push(Effect::Ledger(Entry::Tested(Tested {
                    gpu: gpu.uuid.clone(),
                    began: run.since,
                    tests: request.what_in_words(),
                    failure: None,
                })));
            }
        }
    }

    /// Names the jobs that a wrong answer may have spoilt in its fault.
    pub(super) fn served(&mut self, served: &Served) {
        let is_its = |fault: &Fault| {
            fault.subject().gpu.as_ref() == Some(&served.gpu)
                && fault.test().map(|test| test.to_string()) == served.test
        };
        let jobs = Vec::from_iter(served.jobs.iter().map(|row| row.job.clone()));
        if let Some(fault) = self.faults.name_jobs(is_its, jobs, served.left_out) {
            let message = format!("{} may have spoilt {}", fault.id(), fault.jobs());
            self.outbox
                .record(Kind::Test, fault.subject().clone(), &message);
        }
    }
}
