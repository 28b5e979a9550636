//! One job at a time, from request to last result.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    time::Duration,
};

use super::{Effect, Refusal, State, boot::Underway};
use crate::{
    catalogue::{Selection, Test},
    config::Config,
    finding::{Outcome, Subject},
    gpu::{self, Gpu},
    rules::Occasion,
    run::{RunPlan, RunRequest, RunUpdate, TestResult},
    schedule::{self, LastRun},
    text::counted,
};

/// How many finished `diag` runs stay ready for a client that detached.
const DIAGS_KEPT: usize = 2;

#[derive(Debug, Clone)]
pub(super) struct Run {
    pub id: u64,
    pub name: String,
    pub request: RunRequest,
    /// The faults that a retest is for.
    pub for_faults: Vec<String>,
    pub gpus: Vec<Gpu>,
    pub done: f64,
    pub doing: String,
    pub results: Vec<TestResult>,
    /// Faults that showed during the run, which it therefore cannot end.
    pub faults_seen: BTreeSet<String>,
    pub cancelled: bool,
}

#[derive(Debug, Clone)]
pub(super) struct Work {
    seed: u64,
    last_id: u64,
    /// A `diag` that waits for a fresh survey, and for a scheduled job to make way.
    pub queued: Option<Run>,
    pub running: Option<Run>,
    /// A job whose tests are over. What they stirred up shows in the next survey, so only then
    /// can it end a fault.
    pub ended: Option<Run>,
    pub finished_diags: VecDeque<Run>,
    /// A survey that began before this uptime cannot say which GPUs are idle.
    pub look_after: Duration,
    /// The uptime before which an interrupted job is not tried again.
    pub retry_at: BTreeMap<String, Duration>,
    /// How many runs of each job in a row have come to no result.
    pub fruitless: BTreeMap<String, u32>,
}

impl Work {
    pub(super) fn new(seed: u64) -> Self {
        Self {
            seed,
            // A client that outlives a restart must not find another job under its number.
            last_id: seed % 1_000_000,
            queued: None,
            running: None,
            ended: None,
            finished_diags: VecDeque::new(),
            look_after: Duration::ZERO,
            retry_at: BTreeMap::new(),
            fruitless: BTreeMap::new(),
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.running.is_some()
    }

    /// A fault that such a job finds must not prompt it once more.
    pub(super) fn is_running_after_fault(&self, config: &Config) -> bool {
        self.running
            .as_ref()
            .and_then(|run| config.jobs.get(&run.name))
            .is_some_and(|job| job.after_fault)
    }

    pub(super) fn changes_clocks(&self) -> bool {
        let mut runs = self.queued.iter().chain(&self.running);
        runs.any(|run| run.request.what.contains(&Selection::Test(Test::Shmoo)))
    }

    pub(super) fn saw_fault(&mut self, id: &str) {
        for run in self.running.iter_mut().chain(&mut self.ended) {
            run.faults_seen.insert(id.to_owned());
        }
    }

    pub(super) fn prepare(&mut self, name: &str, request: RunRequest) -> Run {
        self.last_id += 1;
        Run {
            id: self.last_id,
            name: name.to_owned(),
            request,
            for_faults: Vec::new(),
            gpus: Vec::new(),
            done: 0.0,
            doing: "looking at the node".into(),
            results: Vec::new(),
            faults_seen: BTreeSet::new(),
            cancelled: false,
        }
    }

    /// 53 bits, so that every JSON reader keeps it whole.
    fn draw_seed(&mut self) -> u64 {
        self.seed = self
            .seed
            .wrapping_mul(6_364_136_223_846_793_005)
            .wrapping_add(1_442_695_040_888_963_407);
        self.seed >> 11
    }

    /// Keeps a `diag` for its client.
    fn shelve(&mut self, mut run: Run) {
        if run.name != schedule::DIAG {
            return;
        }
        run.results
            .sort_by_key(|result| (result.subject.pci, result.name));
        self.finished_diags.truncate(DIAGS_KEPT - 1);
        self.finished_diags.push_front(run);
    }
}

impl Run {
    /// Its GPUs, less those with such a result.
    pub(super) fn gpus_without(&self, such: impl Fn(&TestResult) -> bool) -> Vec<&Gpu> {
        let has_one = |gpu: &Gpu| self.results_on(gpu.subject()).any(&such);
        self.gpus.iter().filter(|gpu| !has_one(gpu)).collect()
    }

    fn results_on(&self, subject: Subject) -> impl Iterator<Item = &TestResult> {
        self.results
            .iter()
            .filter(move |result| result.subject.is(&subject))
    }

    /// The first test that was stopped or lost its GPU. A GPU that was busy from the start, and so
    /// did no work, does not count.
    pub(super) fn cut_short_at(&self) -> Option<&TestResult> {
        let did_work = |result: &TestResult| match result.name {
            // Its time is that of all the GPUs together.
            Test::Toolchain => result.metrics.contains_key("routes"),
            Test::Mpi => true,
            _ => result.ran() || result.seconds > 0.0,
        };
        let mut interrupted = self.results.iter().filter(|result| result.interrupted);
        let begun = interrupted
            .clone()
            .find(|result| self.results_on(result.subject.clone()).any(did_work));
        begun.or_else(|| interrupted.find(|_| self.cancelled))
    }

    pub(super) fn was_interrupted(&self) -> bool {
        self.results.iter().any(|result| result.interrupted)
    }

    fn outcome(&self) -> Outcome {
        self.results
            .iter()
            .map(|result| result.outcome)
            .max()
            .unwrap_or(Outcome::Skipped)
    }
}

impl State {
    /// Queues a `diag`, and returns its number.
    pub(super) fn queue_diag(&mut self, request: RunRequest) -> Result<u64, Refusal> {
        if request.what.is_empty()
            || request
                .duration
                .is_some_and(|duration| duration.0.is_zero())
        {
            return Err(Refusal::Invalid(
                "a job needs at least one test, and a duration above zero".into(),
            ));
        }
        let own = &self.config.tests.own;
        own.check(&request.what).map_err(Refusal::Invalid)?;
        if request.gpus.iter().any(|id| id.trim().is_empty()) {
            return Err(Refusal::Invalid(
                "a GPU's number, PCI address or UUID is empty".into(),
            ));
        }
        if self.stored.pause.is_some() || self.stopping {
            return Err(Refusal::Refused(
                "gpunode is paused or stopping, so it leaves the driver alone".into(),
            ));
        }
        if self
            .work
            .queued
            .iter()
            .chain(&self.work.running)
            .any(|run| run.name == schedule::DIAG)
        {
            return Err(Refusal::Refused(
                "another diag is running; gpunodectl jobs cancel stops it".into(),
            ));
        }
        if self.seen.is_some() {
            self.named_gpus(&request).map_err(Refusal::Invalid)?;
        }
        self.allow_shmoo(&request)?;
        if self.work.is_running() {
            self.effects.push(Effect::StopRun);
        }
        if !self.is_alone() {
            self.work.look_after = self.now.uptime;
            self.polling.want(if request.includes_checks() {
                Occasion::Thorough
            } else {
                Occasion::Poll
            });
        }
        let run = self.work.prepare(schedule::DIAG, request);
        Ok(self.work.queued.insert(run).id)
    }

    fn allow_shmoo(&self, request: &RunRequest) -> Result<(), Refusal> {
        if !request.what.contains(&Selection::Test(Test::Shmoo)) {
            Ok(())
        } else if !request.allow_clock_changes {
            Err(Refusal::Invalid(
                "shmoo changes the GPU's clocks, so it needs --allow-clock-changes".into(),
            ))
        } else if self.stored.drain.is_none() || !self.is_empty() {
            Err(Refusal::Refused("shmoo needs the daemon and an idle node that you have drained with gpunodectl drain".into()))
        } else {
            Ok(())
        }
    }

    /// The present GPUs among those that the request names.
    fn named_gpus(&self, request: &RunRequest) -> Result<Vec<Gpu>, String> {
        let all = self.seen.as_ref().map_or(&[][..], |seen| &seen.gpus);
        let named = request
            .gpus
            .iter()
            .map(|id| gpu::select(all, id))
            .collect::<Result<Vec<_>, _>>()?;
        Ok(all
            .iter()
            .filter(|gpu| gpu.present && (named.is_empty() || named.contains(gpu)))
            .cloned()
            .collect())
    }

    pub(super) fn start_next_job(&mut self) {
        if self.work.is_running() || self.seen.is_none() {
            return;
        }
        if self.work.queued.is_none() {
            return self.start_scheduled_job();
        }
        if self.polling.looked < Some(self.work.look_after) {
            if !self.polling.is_out() {
                self.polling.want(Occasion::Poll);
            }
        } else if let Some(mut run) = self.work.queued.take() {
            let driver_answers = self.seen.as_ref().is_some_and(|seen| seen.driver_answers);
            run.gpus = self
                .named_gpus(&run.request)
                .ok()
                .filter(|_| driver_answers)
                .unwrap_or_default();
            if run.gpus.is_empty() && !run.request.what.contains(&Selection::Test(Test::Mpi)) {
                return self.work.shelve(run);
            }
            // Alone, single tests answer for themselves; the survey only found their GPUs.
            if let (true, false, Some(seen)) = (
                self.is_alone(),
                run.request.includes_checks(),
                &mut self.seen,
            ) {
                seen.checks.clear();
                self.stored.faults.standing.clear();
            }
            self.launch(run);
        }
    }

    pub(super) fn launch(&mut self, run: Run) {
        let seed = run.request.seed.unwrap_or_else(|| self.work.draw_seed());
        let what: Vec<String> = run.request.what.iter().map(ToString::to_string).collect();
        let message = format!(
            "{} started: {} on {}, seed {seed}",
            run.name,
            what.join(" "),
            counted(run.gpus.len(), "GPU")
        );
        self.record("job", Subject::NODE, &message);
        self.stored.underway = Some(Underway {
            name: run.name.clone(),
            boot_id: self.start.boot_id.clone(),
            since: self.now.wall,
        });
        let plan = RunPlan {
            request: run.request.clone(),
            seed,
            gpus: run.gpus.clone(),
            history: Vec::new(),
        };
        self.effects.push(Effect::StartRun(Box::new(plan)));
        self.work.running = Some(run);
    }

    pub(super) fn job_updated(&mut self, update: RunUpdate) {
        let Some(run) = &mut self.work.running else {
            return;
        };
        match update {
            RunUpdate::Progress { done, doing } => (run.done, run.doing) = (done, doing),
            RunUpdate::Result(mut result) => {
                result.finished = Some(self.now.wall);
                result.metrics.retain(|_, value| value.is_finite());
                run.results.push((*result).clone());
                let request = run.request.clone();
                self.take_result(&result, &request);
            }
        }
    }

    pub(super) fn job_ended(&mut self) {
        let Some(run) = self.work.running.take() else {
            return;
        };
        self.stored.underway = None;
        self.work.look_after = self.now.uptime;
        self.polling.want(Occasion::Poll);

        let last = LastRun {
            finished: self.now.wall,
            outcome: run.outcome(),
            interrupted: run.was_interrupted(),
        };
        let cut_short = if last.interrupted {
            ", interrupted"
        } else {
            ""
        };
        self.record(
            "job",
            Subject::NODE,
            &format!("{} ended: {}{cut_short}", run.name, last.outcome),
        );
        self.stored.schedule.account(&run.name).last = Some(last);
        let unfinished = |result: &TestResult| result.interrupted || result.is_blind_spot();
        self.release_suspects(&run, &run.gpus_without(unfinished));
        if run.name != schedule::DIAG {
            self.scheduled_job_ended(&run);
        }
        let survey_follows = !self.is_alone() && !self.stopping && self.stored.pause.is_none();
        if survey_follows && !self.stored.faults.standing.is_empty() {
            self.work.ended = Some(run);
        } else {
            self.work.shelve(run);
        }
    }

    /// Follows the first survey that began after the job's tests.
    pub(super) fn conclude_job(&mut self) {
        let Some(run) = self.work.ended.take() else {
            return;
        };
        if self.seen.as_ref().is_some_and(|seen| seen.driver_answers) || !run.request.needs_gpu() {
            self.close_retested_faults(&run);
        }
        self.work.shelve(run);
    }

    /// Stops the job called `wanted`, by name or number; any job if that is empty.
    pub(super) fn cancel_job(&mut self, wanted: &str, by: &str) -> Result<String, Refusal> {
        let is_wanted =
            |run: &Run| wanted.is_empty() || wanted == run.name || wanted == run.id.to_string();
        let name = if let Some(mut run) = self.work.queued.take_if(|run| is_wanted(run)) {
            run.cancelled = true;
            self.work.shelve(run);
            schedule::DIAG.to_owned()
        } else if let Some(run) = self.work.running.as_mut().filter(|run| is_wanted(run)) {
            run.cancelled = true;
            self.effects.push(Effect::StopRun);
            run.name.clone()
        } else if wanted.is_empty() {
            return Ok("no job is running".into());
        } else {
            return Err(Refusal::Refused(format!("no job {wanted:?} is running")));
        };
        self.record("job", Subject::NODE, &format!("{name} cancelled by {by}"));
        Ok(format!("cancelled {name}"))
    }

    pub(super) fn stop_jobs(&mut self) {
        for run in [self.work.ended.take(), self.work.queued.take()]
            .into_iter()
            .flatten()
        {
            self.work.shelve(run);
        }
        if self.work.is_running() {
            self.effects.push(Effect::StopRun);
        }
    }
}
