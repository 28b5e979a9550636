//! The start of a boot: its test, the gate that waits for it, and a job that ended the last one.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Effect, Role, State, planner::calendar};
use crate::{finding::Subject, schedule::Occasion, time::Moment};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Underway {
    pub name: String,
    pub boot_id: String,
    pub since: Timestamp,
}

#[derive(Debug, Clone)]
pub(super) struct Gate {
    closed_at: Duration,
    open: bool,
}

impl Gate {
    pub(super) fn new(now: Moment) -> Self {
        Self {
            closed_at: now.uptime,
            open: false,
        }
    }
}

impl State {
    pub(super) fn come_up(&mut self) {
        // The clock may have been wrong when the due times were stored.
        self.clock_stepped(SignedDuration::ZERO);
        if let Some(job) = self
            .stored
            .underway
            .take()
            .filter(|job| job.boot_id != self.start.boot_id)
        {
            self.stored.schedule.account(&job.name).took_node_down = Some(job.since);
            self.record(
                "job",
                Subject::NODE,
                &format!("{} was running when the node went down", job.name),
            );
        }
        if !self.boot_test_pending() {
            return;
        }
        if self.start.role == (Role::Daemon { taking_jobs: true }) {
            return self.waive_boot_test("the node is already taking jobs");
        }
        self.stored
            .schedule
            .prompt(Occasion::Boot, &self.config.jobs, self.now.wall);
        for fault in &mut self.stored.faults.standing {
            fault.retest_at = self.now.wall;
        }
    }

    pub(super) fn boot_test_pending(&self) -> bool {
        !self.is_alone() && self.stored.tested_boot != self.start.boot_id
    }

    /// Whether the boot test is something to wait for. Where the driver does not answer, the
    /// checks say what is wrong.
    pub(super) fn awaits_boot_test(&self) -> bool {
        let has_boot_job = || {
            self.config
                .jobs
                .values()
                .any(|job| job.enabled && job.at_boot)
        };
        self.boot_test_pending()
            && self.stored.pause.is_none()
            && self
                .seen
                .as_ref()
                .map_or_else(has_boot_job, |seen| seen.driver_answers || seen.settling)
    }

    /// Ends the boot phase. Jobs that are owed for a change or a fault stay owed.
    fn waive_boot_test(&mut self, because: &str) {
        let config = std::sync::Arc::clone(&self.config);
        for (name, _) in config.jobs.iter().filter(|(_, job)| job.at_boot) {
            self.settle_job(name);
        }
        self.stored.tested_boot.clone_from(&self.start.boot_id);
        self.record("job", Subject::NODE, &format!("no boot test: {because}"));
    }

    /// Runs before a job is chosen, and again after, so that none starts under a stale gate.
    pub(super) fn watch_boot_test(&mut self) {
        if !self.boot_test_pending()
            || self.work.is_running()
            || self.seen.is_none()
            || self.stopping
        {
            return;
        }
        let calendar = calendar(&self.start, &self.config);
        // One try is enough: a test that could not finish must not keep a sound node out.
        let still_to_try = self.config.jobs.iter().any(|(name, job)| {
            let owed = self
                .stored
                .schedule
                .payable(name, job, &calendar, self.now.wall);
            owed.is_some_and(|owed| owed.prompted) && !self.work.retry_at.contains_key(name)
        });
        if !still_to_try {
            self.stored.tested_boot.clone_from(&self.start.boot_id);
        } else if self.shows_users() {
            self.waive_boot_test("the node is already taking jobs");
        }
    }

    pub(super) fn watch_gate(&mut self) {
        self.watch_boot_test();
        let has_looked = self.stored.pause.is_some() || (self.seen.is_some() && self.log_read);
        let overdue = self.now.uptime >= self.gate.closed_at + self.config.schedule.boot_deadline.0;
        if !self.gate.open
            && !self.stopping
            && (overdue || (has_looked && !self.awaits_boot_test()))
        {
            self.gate.open = true;
            self.effects.push(Effect::Ready);
        }
    }
}
