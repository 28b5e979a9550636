//! What each job has done and still owes. Runs that pile up while it waits count as one.

use std::collections::{BTreeMap, BTreeSet};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Calendar, ScheduleEntry};
use crate::{
    finding::Outcome,
    time::{Period, later},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Occasion {
    Boot,
    Change,
    Fault,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Ledger(BTreeMap<String, Account>);

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Account {
    /// The timing that `due` was worked out for.
    timing: Option<String>,
    pub due: Option<Timestamp>,
    pub owed: Option<Owed>,
    pub last: Option<LastRun>,
    /// When the job started, if the node then went down under it. It stays off until cleared.
    pub took_node_down: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Owed {
    pub since: Timestamp,
    /// Owed for a boot, a change or a fault, which no window holds back.
    pub prompted: bool,
    /// UUIDs of the GPUs that have had their turn.
    pub done: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    pub finished: Timestamp,
    pub outcome: Outcome,
    pub interrupted: bool,
}

impl Ledger {
    pub(crate) fn get(&self, name: &str) -> Option<&Account> {
        self.0.get(name)
    }

    pub(crate) fn account(&mut self, name: &str) -> &mut Account {
        self.0.entry(name.to_owned()).or_default()
    }

    pub(crate) fn accounts(&self) -> impl Iterator<Item = (&String, &Account)> {
        self.0.iter()
    }

    pub(crate) fn prompt(
        &mut self,
        occasion: Occasion,
        jobs: &BTreeMap<String, ScheduleEntry>,
        now: Timestamp,
    ) {
        for (name, job) in jobs {
            let wanted = match occasion {
                Occasion::Boot => job.at_boot,
                Occasion::Change => job.after_change,
                Occasion::Fault => job.after_fault,
            };
            if job.enabled && wanted {
                self.account(name).owe(true, now);
            }
        }
    }

    /// Owes every job whose time has come.
    pub(crate) fn advance(
        &mut self,
        jobs: &BTreeMap<String, ScheduleEntry>,
        calendar: &Calendar,
        now: Timestamp,
    ) {
        for (name, job) in jobs {
            let account = self.account(name);
            let timing = job.timing().filter(|_| job.enabled);
            let fell_due = account.due.is_some_and(|due| due <= now);
            if account.timing != timing {
                account.owed.take_if(|owed| !owed.prompted);
            } else if fell_due {
                account.owe(false, now);
            } else {
                continue;
            }
            account.due = timing.as_ref().and_then(|_| calendar.next(name, job, now));
            account.timing = timing;
        }
    }

    /// Keeps the real time between `every` runs when the wall clock jumps by `step`. Cron times
    /// stay, so none runs twice, unless they were worked out on a clock that was days ahead.
    pub(crate) fn clock_stepped(
        &mut self,
        step: SignedDuration,
        jobs: &BTreeMap<String, ScheduleEntry>,
        calendar: &Calendar,
        now: Timestamp,
    ) {
        let shifted = |time: Timestamp| time.checked_add(step).unwrap_or(now);
        for (name, job) in jobs {
            let account = self.account(name);
            if let Some(owed) = &mut account.owed {
                owed.since = shifted(owed.since);
            }
            let slack = if job.cron.is_some() {
                Period::days(2)
            } else {
                account.due = account.due.map(shifted);
                job.every.unwrap_or_default()
            };
            if account.due > calendar.next(name, job, later(now, slack.0)) {
                account.due = calendar.next(name, job, now);
            }
        }
    }

    /// The job's debt, if it may be paid at this hour.
    pub(crate) fn payable(
        &self,
        name: &str,
        job: &ScheduleEntry,
        calendar: &Calendar,
        now: Timestamp,
    ) -> Option<&Owed> {
        let account = self
            .get(name)
            .filter(|account| job.enabled && account.took_node_down.is_none())?;
        account
            .owed
            .as_ref()
            .filter(|owed| owed.prompted || calendar.in_window(name, job, now))
    }

    /// Ends the debt. A late run also stands for one that would follow right after it.
    pub(crate) fn settle(
        &mut self,
        name: &str,
        job: &ScheduleEntry,
        calendar: &Calendar,
        now: Timestamp,
    ) {
        let account = self.account(name);
        account.owed = None;
        if let (None, Some(every), Some(due)) = (&job.cron, job.every, account.due) {
            let rested = later(now, every.0 / 2);
            if due < rested {
                account.due = calendar.next(name, job, rested);
            }
        }
    }
}

impl Account {
    /// A new debt covers every GPU again, and keeps the age of the one before it.
    fn owe(&mut self, prompted: bool, now: Timestamp) {
        let (since, was_prompted) = self
            .owed
            .as_ref()
            .map_or((now, false), |owed| (owed.since, owed.prompted));
        self.owed = Some(Owed {
            since,
            prompted: prompted || was_prompted,
            done: BTreeSet::new(),
        });
    }
}
