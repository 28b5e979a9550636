//! When each schedule entry is next due by the clock. Runs that pile up while it waits count as one.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

use super::{Calendar, Entries, ScheduleEntry};
use crate::{
    finding::Outcome,
    gpu::Gpu,
    run::TestResult,
    stored::{LastRunRecord, TimetableRecord},
    time::{Moment, Period, later},
};

/// How often a run that comes to no result is made before it waits for its next time.
const TRIES: u32 = 3;

#[derive(Debug, Clone, Default)]
pub(crate) struct Timetable(BTreeMap<String, Row>);

#[derive(Debug, Clone, Default)]
struct Row {
    /// The timing that `due` was worked out for.
    timing: Option<String>,
    due: Option<Timestamp>,
    pending: Option<Pending>,
    last: Option<LastRun>,
    took_node_down: Option<Timestamp>,
    /// The uptime before which an unfinished run is not tried again.
    retry_at: Duration,
    /// How many runs in a row have come to no result.
    fruitless: u32,
}

/// A run that has fallen due.
#[derive(Debug, Clone)]
pub(crate) struct Pending {
    pub since: Timestamp,
    /// UUIDs of the GPUs that have had their turn.
    pub done: BTreeSet<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct LastRun {
    pub finished: Timestamp,
    pub outcome: Outcome,
    pub interrupted: bool,
}

/// A run of a schedule entry that has ended.
pub(crate) struct Turn<'a> {
    pub gpus: &'a [Gpu],
    pub results: &'a [TestResult],
    pub cancelled: bool,
    /// The node was drained so that it could run.
    pub drained_for_it: bool,
}

impl Timetable {
    fn row(&mut self, name: &str) -> &mut Row {
        self.0.entry(name.to_owned()).or_default()
    }

    pub(crate) fn due(&self, name: &str) -> Option<Timestamp> {
        self.0.get(name)?.due
    }

    pub(crate) fn last(&self, name: &str) -> Option<&LastRun> {
        self.0.get(name)?.last.as_ref()
    }

    pub(crate) fn pending_since(&self, name: &str) -> Option<Timestamp> {
        Some(self.0.get(name)?.pending.as_ref()?.since)
    }

    pub(crate) fn may_retry(&self, name: &str, now: Moment) -> bool {
        self.0
            .get(name)
            .is_none_or(|row| row.retry_at <= now.uptime)
    }

    /// The runs that are off until an operator clears them, each with when it last started.
    pub(crate) fn took_node_down(&self) -> impl Iterator<Item = (&str, Timestamp)> {
        self.0
            .iter()
            .filter_map(|(name, row)| Some((name.as_str(), row.took_node_down?)))
    }

    pub(crate) fn is_off(&self, name: &str) -> bool {
        self.0
            .get(name)
            .is_some_and(|row| row.took_node_down.is_some())
    }

    pub(crate) fn set_took_node_down(&mut self, name: &str, started: Option<Timestamp>) {
        self.row(name).took_node_down = started;
    }

    pub(crate) fn note_run(&mut self, name: &str, run: LastRun) {
        self.row(name).last = Some(run);
    }

    /// Makes a run pending for every entry whose time has come.
    pub(crate) fn advance(&mut self, entries: &Entries, calendar: &Calendar, now: Timestamp) {
        for (name, entry) in entries {
            let row = self.row(name);
            let timing = entry.timing().filter(|_| entry.enabled);
            if row.timing != timing {
                row.pending = None;
            } else if row.due.is_some_and(|due| due <= now) {
                // It covers every GPU again, and keeps the age of the one before it.
                let since = row.pending.as_ref().map_or(now, |pending| pending.since);
                row.pending = Some(Pending {
                    since,
                    done: BTreeSet::new(),
                });
            } else {
                continue;
            }
            row.due = timing
                .as_ref()
                .and_then(|_| calendar.next(name, entry, now));
            row.timing = timing;
        }
    }

    /// Keeps the real time between `every` runs when the wall clock jumps by `step`. Cron times
    /// stay, so none runs twice, unless they were worked out on a clock that was days ahead.
    pub(crate) fn clock_stepped(
        &mut self,
        step: SignedDuration,
        entries: &Entries,
        calendar: &Calendar,
        now: Timestamp,
    ) {
        let shifted = |time: Timestamp| time.checked_add(step).unwrap_or(now);
        for (name, entry) in entries {
            let row = self.row(name);
            if let Some(pending) = &mut row.pending {
                pending.since = shifted(pending.since).min(now);
            }
            let slack = if entry.cron.is_some() {
                Period::days(2)
            } else {
                row.due = row.due.map(shifted);
                entry.every.unwrap_or_default()
            };
            if row.due > calendar.next(name, entry, later(now, slack.0)) {
                row.due = calendar.next(name, entry, now);
            }
        }
    }

    /// The entry's pending run, if it may start at this hour.
    pub(crate) fn open(
        &self,
        name: &str,
        entry: &ScheduleEntry,
        calendar: &Calendar,
        now: Timestamp,
    ) -> Option<&Pending> {
        let row = self
            .0
            .get(name)
            .filter(|row| entry.enabled && row.took_node_down.is_none())?;
        row.pending
            .as_ref()
            .filter(|_| calendar.in_window(name, entry, now))
    }

    /// Notes which GPUs have had their turn. Returns whether the run needs no other.
    pub(crate) fn take_turn(
        &mut self,
        name: &str,
        turn: &Turn<'_>,
        retry_after: Duration,
        now: Moment,
    ) -> bool {
        let row = self.row(name);
        let is_blind = turn.results.iter().any(TestResult::is_blind_spot);
        let was_interrupted = turn.results.iter().any(|result| result.interrupted);
        // On a node that was emptied for it, no batch job can be what interrupts a test.
        let is_fruitless = is_blind || (turn.drained_for_it && was_interrupted);
        row.fruitless = if is_fruitless {
            row.fruitless.saturating_add(1)
        } else {
            0
        };
        let gives_up = row.fruitless >= TRIES || (is_blind && turn.drained_for_it);
        let is_unfinished = |result: &TestResult| match result.interrupted {
            true => !(gives_up && turn.drained_for_it),
            false => result.is_blind_spot() && !gives_up,
        };
        let unfinished = || turn.results.iter().filter(|result| is_unfinished(result));
        if let Some(pending) = &mut row.pending {
            let finished = turn
                .gpus
                .iter()
                .filter(|gpu| !unfinished().any(|result| gpu.is(&result.subject)));
            pending.done.extend(finished.map(|gpu| gpu.uuid.clone()));
        }
        let is_complete = unfinished().next().is_none();
        if !is_complete && !turn.cancelled {
            row.retry_at = now.uptime + retry_after * row.fruitless.clamp(1, TRIES);
        }
        turn.cancelled || (is_complete && turn.gpus.is_empty())
    }

    /// Ends the pending run. A late one also stands for one that would follow right after it.
    pub(crate) fn finish(
        &mut self,
        name: &str,
        entry: &ScheduleEntry,
        calendar: &Calendar,
        now: Timestamp,
    ) {
        let row = self.row(name);
        row.pending = None;
        if let (None, Some(every), Some(due)) = (&entry.cron, entry.every, row.due) {
            let rested = later(now, every.0 / 2);
            if due < rested {
                row.due = calendar.next(name, entry, rested);
            }
        }
    }

    pub(crate) fn from_record(records: BTreeMap<String, TimetableRecord>) -> Self {
        let row = |record: TimetableRecord| Row {
            timing: record.timing,
            due: record.due,
            pending: record.pending_since.map(|since| Pending {
                since,
                done: record.done,
            }),
            last: record.last.map(|last| LastRun {
                finished: last.finished,
                outcome: last.outcome.parse().unwrap_or(Outcome::Unknown),
                interrupted: last.interrupted,
            }),
            took_node_down: record.took_node_down,
            ..Row::default()
        };
        Self(
            records
                .into_iter()
                .map(|(name, record)| (name, row(record)))
                .collect(),
        )
    }

    pub(crate) fn to_record(&self) -> BTreeMap<String, TimetableRecord> {
        let record = |row: &Row| TimetableRecord {
            timing: row.timing.clone(),
            due: row.due,
            pending_since: row.pending.as_ref().map(|pending| pending.since),
            done: row
                .pending
                .iter()
                .flat_map(|pending| pending.done.clone())
                .collect(),
            last: row.last.as_ref().map(|last| LastRunRecord {
                finished: last.finished,
                outcome: last.outcome.to_string(),
                interrupted: last.interrupted,
            }),
            took_node_down: row.took_node_down,
        };
        self.0
            .iter()
            .map(|(name, row)| (name.clone(), record(row)))
            .collect()
    }
}
