//! The node's state machine. [`State::step`] takes one event and returns what to do about it;
//! the verdict is derived from the state, never set.

mod boot;
mod commands;
mod faults;
mod holds;
mod jobs;
mod links;
mod listing;
mod own;
mod planner;
mod polling;
mod results;
mod retests;
mod suspects;
#[cfg(test)]
mod tests;
mod verdict;

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use jiff::{Timestamp, tz::TimeZone};
use serde::{Deserialize, Serialize};

pub use commands::{Command, DAMAGED_STORE, Refusal};
pub use listing::{RunStatus, ScheduleListing, ScheduleRow};

use crate::{
    config::Config,
    finding::Subject,
    gpu::{self, Gpu},
    history::Entry,
    kernel_log::{self, Batch, Consequence},
    report::{Hold, Verdict},
    rules::{self, Assessment, Survey, SurveyRequest},
    run::{RunPlan, RunUpdate, TestResult},
    schedule::Ledger,
    scheduler::{Claims, View},
    text::one_line,
    time::Moment,
};

/// The part of the state that outlives the process.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Stored {
    drain: Option<Hold>,
    pause: Option<Hold>,
    faults: faults::Book,
    /// The latest result of each test on each subject.
    tests: Vec<TestResult>,
    checks: rules::RuleEngine,
    kernel_log: kernel_log::Watch,
    versions: BTreeMap<String, String>,
    schedule: Ledger,
    /// GPUs that the kernel log cast doubt on, and that are owed a test.
    suspects: Vec<Subject>,
    /// The last boot in which a survey saw the cards.
    surveyed_boot: String,
    /// The last boot whose boot test ran or was waived.
    tested_boot: String,
    /// Written before a job starts, so that one that takes the node down is known afterwards.
    underway: Option<boot::Underway>,
    verdict: Option<(Verdict, Timestamp)>,
}

/// What the process knows of its surroundings when it starts.
#[derive(Debug, Clone)]
pub struct Start {
    pub node: String,
    pub boot_id: String,
    pub local_zone: TimeZone,
    /// Random; each job's seed follows from it.
    pub entropy: u64,
    pub role: Role,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// `taking_jobs`: a scheduler's execution daemon was running before this one started.
    Daemon { taking_jobs: bool },
    /// One `check` or `diag`, with no schedule and no kernel log.
    Alone(rules::Occasion),
}

#[derive(Debug, Clone)]
pub enum Event {
    Tick,
    Surveyed(Box<Survey>),
    KernelLog(Batch),
    Run(RunUpdate),
    RunEnded,
    Claims(Claims),
    /// An epilog asks for a fresh look.
    LookAgain,
    Scheduler(Option<View>),
    Reloaded(Result<Arc<Config>, String>),
    /// Why the store cannot be written, or `None` once it can.
    StoreTrouble(Option<String>),
    /// The state file is corrupt or from a newer release.
    StoreDamaged(String),
    Stopping,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    Survey(SurveyRequest),
    StopSurvey,
    /// The caller adds the plan's history.
    StartRun(Box<RunPlan>),
    StopRun,
    Record(Entry),
    /// Add this result, whole, to the history of results.
    Keep(Box<TestResult>),
    /// The boot gate has opened.
    Ready,
}

#[derive(Debug, Clone)]
pub struct State {
    start: Start,
    config: Arc<Config>,
    stored: Stored,
    now: Moment,
    effects: Vec<Effect>,
    polling: polling::Polling,
    /// The last survey's assessment; `None` before the first and during a pause.
    seen: Option<Assessment>,
    log_read: bool,
    work: jobs::Work,
    gate: boot::Gate,
    claims: Claims,
    scheduler: Option<View>,
    config_trouble: Option<String>,
    store_trouble: Option<String>,
    stopping: bool,
}

impl State {
    pub fn new(start: Start, config: Arc<Config>, stored: Stored, now: Moment) -> Self {
        let mut state = Self {
            work: jobs::Work::new(start.entropy),
            gate: boot::Gate::new(now),
            start,
            config,
            stored,
            now,
            effects: Vec::new(),
            polling: polling::Polling::default(),
            seen: None,
            log_read: false,
            claims: Claims::default(),
            scheduler: None,
            config_trouble: None,
            store_trouble: None,
            stopping: false,
        };
        if !state.is_alone() {
            state.come_up();
        }
        state
    }

    pub fn step(&mut self, event: Event, now: Moment) -> Vec<Effect> {
        self.set_time(now);
        match event {
            Event::Tick => {}
            Event::Surveyed(survey) => self.surveyed(&survey),
            Event::KernelLog(batch) => self.read_log(&batch),
            Event::Run(update) => self.job_updated(update),
            Event::RunEnded => self.job_ended(),
            Event::Claims(claims) => self.claims = claims,
            Event::LookAgain => self.polling.want(rules::Occasion::Poll),
            Event::Scheduler(view) => self.scheduler = view,
            Event::Reloaded(config) => self.reloaded(config),
            Event::StoreTrouble(trouble) => self.store_trouble = trouble,
            Event::StoreDamaged(cause) => self.store_damaged(&cause),
            Event::Stopping => {
                self.stopping = true;
                self.stop_all_work();
            }
        }
        self.settle()
    }

    pub fn stored(&self) -> &Stored {
        &self.stored
    }

    /// The last kernel record of this boot that has been dealt with.
    pub fn log_cursor(&self) -> Option<u64> {
        self.stored.kernel_log.cursor(&self.start.boot_id)
    }

    pub fn inventory(&self) -> rules::Inventory {
        self.stored.checks.inventory()
    }

    /// Whether no survey or job is out, so that nothing of ours touches the driver.
    pub fn is_quiet(&self) -> bool {
        !self.polling.is_out() && !self.work.is_running()
    }

    /// The longest that the caller may wait before the next [`Event::Tick`].
    pub fn next_tick_in(&self) -> Duration {
        let survey_waits = self.polling.is_held_back() && self.stored.pause.is_none();
        Duration::from_millis(if survey_waits { 50 } else { 1000 })
    }

    /// Starts whatever the new state calls for, and hands over the effects.
    fn settle(&mut self) -> Vec<Effect> {
        self.forget_removed_tests();
        if !self.stopping && self.stored.pause.is_none() {
            self.start_next_job();
            self.start_survey();
        }
        if !self.is_alone() {
            self.watch_gate();
            self.note_verdict();
        }
        std::mem::take(&mut self.effects)
    }

    fn set_time(&mut self, now: Moment) {
        let elapsed = now.uptime.saturating_sub(self.now.uptime);
        let step = now
            .wall
            .duration_since(crate::time::later(self.now.wall, elapsed));
        self.now = now;
        if step.unsigned_abs() > Duration::from_secs(2) {
            self.clock_stepped(step);
        }
    }

    fn read_log(&mut self, batch: &Batch) {
        self.log_read |= !batch.catching_up || batch.unreadable.is_some();
        // Between two boots, any card may have been changed.
        let gpus = if self.stored.surveyed_boot == self.start.boot_id {
            self.known_gpus()
        } else {
            Vec::new()
        };
        for consequence in
            self.stored
                .kernel_log
                .absorb(batch, &gpus, &self.config.kernel_log, self.now)
        {
            match consequence {
                Consequence::Fault(check) => self.raise(&check, faults::Source::KernelLog),
                Consequence::Amend(check) => self.stored.faults.amend(&check),
                Consequence::Note {
                    subject,
                    kind,
                    message,
                } => self.record(kind, subject, &message),
                Consequence::Test(subject) => {
                    self.stored.suspects.retain(|suspect| !suspect.is(&subject));
                    self.stored.suspects.push(subject);
                }
                Consequence::Poll => self.polling.want(rules::Occasion::Poll),
            }
        }
    }

    /// The GPUs of the last survey, also during a pause.
    fn known_gpus(&self) -> Vec<Gpu> {
        match &self.seen {
            Some(seen) => seen.gpus.clone(),
            None => gpu::as_last_seen(&self.inventory()),
        }
    }

    fn reloaded(&mut self, config: Result<Arc<Config>, String>) {
        self.config_trouble = config.as_ref().err().cloned();
        match config {
            Ok(config) => {
                self.config = config;
                self.polling.want(rules::Occasion::Thorough);
                self.record("config", Subject::NODE, "reloaded");
            }
            Err(cause) => self.record("config", Subject::NODE, &format!("not reloaded: {cause}")),
        }
    }

    fn stop_all_work(&mut self) {
        self.stop_jobs();
        if self.polling.abandon() {
            self.effects.push(Effect::StopSurvey);
        }
    }

    fn record(&mut self, kind: &str, subject: Subject, message: &str) {
        let entry = Entry {
            id: 0,
            time: self.now.wall,
            kind: kind.to_owned(),
            subject,
            message: one_line(message),
        };
        self.effects.push(Effect::Record(entry));
    }

    fn is_alone(&self) -> bool {
        matches!(self.start.role, Role::Alone(_))
    }
}
