//! The daemon's surveys, runs and log reader. The ledger hears all that they tell the core.

use std::time::Duration;

use gpunode_core::{
    node::{Event, Lane},
    rules::{Survey, SurveyRequest},
    run::{RunPlan, RunUpdate},
};

use crate::{
    ledger::Cause,
    runner::Run,
    survey::{self, Answer, Sight},
    tally::Reached,
    world::World,
};

/// Far beyond every worker's deadline.
const PATIENCE: Duration = Duration::from_secs(600);

pub(crate) struct SurveyOut {
    survey: Survey,
    /// `None` once it has been stopped.
    sight: Option<Sight>,
    /// The slots that it saw at work.
    busy: Vec<usize>,
    began: Duration,
    pub due: Duration,
}

impl SurveyOut {
    pub(crate) fn is_lost(&self, uptime: Duration) -> bool {
        uptime - self.began > PATIENCE
    }
}

impl World {
    pub(crate) fn start_survey(&mut self, request: &SurveyRequest) {
        let sight = survey::sight(&self.machine);
        let takes = match sight.driver {
            Answer::Hangs => Duration::from_secs(30),
            Answer::WorkerLost if self.random.u8(..8) == 0 => PATIENCE * 2,
            _ => Duration::from_millis(self.random.u64(50..2000)),
        };
        let busy = Vec::from_iter((0..self.site.slots).filter(|&slot| self.is_busy(slot)));
        let out = SurveyOut {
            survey: survey::take(&self.machine, request, |slot| busy.contains(&slot)),
            sight: Some(sight),
            busy,
            began: self.machine.now.uptime,
            due: self.machine.now.uptime + takes,
        };
        let earlier = self.daemon.as_mut().and_then(|own| own.survey.replace(out));
        assert!(earlier.is_none(), "two surveys at once");
    }

    pub(crate) fn stop_survey(&mut self) {
        if let Some(out) = self.daemon.as_mut().and_then(|own| own.survey.as_mut()) {
            (out.sight, out.due) = (None, self.machine.now.uptime);
        }
    }

    pub(crate) fn survey_ends(&mut self) {
        let Some(daemon) = &mut self.daemon else {
            return;
        };
        let out = daemon.survey.take().expect("a survey is out");
        if let Some(sight) = &out.sight {
            let is_first = !std::mem::replace(&mut daemon.has_looked, true);
            for &slot in daemon.claimed.iter().chain(&out.busy).filter(|_| is_first) {
                self.ledger.job_outlasted_pause(slot);
            }
            self.ledger.told_survey(sight, self.machine.now.uptime);
            let hangs = sight.driver == Answer::Hangs && self.ledger.has(Cause::Boot);
            self.tally.count_if(hangs, Reached::DriverHungAtBoot);
            self.note(|_| format!("  {sight:?}"));
        }
        self.send(Event::Surveyed(Box::new(out.survey)));
    }

    pub(crate) fn read_log(&mut self) {
        let Some(daemon) = &mut self.daemon else {
            return;
        };
        let read = std::mem::replace(&mut daemon.log_read, self.machine.log.len());
        daemon.log_due = None;
        self.ledger.told_log(&self.machine);
        self.send(Event::KernelLog(self.machine.log_after(read)));
    }

    pub(crate) fn start_run(&mut self, lane: Lane, plan: RunPlan) {
        self.check_run_may_start(&plan);
        self.tally
            .count_if(lane == Lane::AfterJob, Reached::TestAfterJob);
        let run = Run::new(plan, self.step, &self.machine);
        let Some(daemon) = &mut self.daemon else {
            return;
        };
        for other in daemon.runs.iter().flatten() {
            assert!(
                !other
                    .cards_at_work()
                    .any(|card| run.cards().any(|own| own == card)),
                "two runs on one GPU"
            );
            self.tally.count(Reached::TwoRunsAtOnce);
        }
        assert!(
            daemon.runs[lane as usize].replace(run).is_none(),
            "two runs in one lane"
        );
        self.ledger.under_test = daemon.runs.iter().flatten().flat_map(Run::cards).collect();
        self.make_way_for_jobs();
    }

    pub(crate) fn interrupt_run(&mut self, lane: Lane, which: impl Fn(usize) -> bool) -> bool {
        let run = self
            .daemon
            .as_mut()
            .and_then(|own| own.runs[lane as usize].as_mut());
        run.is_some_and(|run| run.interrupt(which, &self.machine))
    }

    pub(crate) fn run_goes_on(&mut self, lane: Lane) {
        let Some(daemon) = &mut self.daemon else {
            return;
        };
        let run = daemon.runs[lane as usize]
            .as_mut()
            .expect("a run is under way");
        let Some(update) = run.next(&self.machine, &mut self.random) else {
            daemon.runs[lane as usize] = None;
            self.ledger.under_test = daemon.runs.iter().flatten().flat_map(Run::cards).collect();
            return self.send(Event::RunEnded(lane));
        };
        match &update {
            RunUpdate::EarlyFailure(failure) => self.ledger.told_failure(failure),
            RunUpdate::Result(result) => {
                let retests = self.site.retests_wrong_answers;
                self.ledger.told_result(result, run.began, retests);
                self.tally.count_result(result);
            }
            RunUpdate::Progress { .. } => {}
        }
        if let RunUpdate::EarlyFailure(result) | RunUpdate::Result(result) = &update {
            let label = || result.subject.label(result.name.word());
            self.note(|_| format!("  {} {} {}", label(), result.outcome, result.detail));
        }
        self.send(Event::Run(lane, update));
    }
}
