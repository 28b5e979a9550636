//! Which tests the node runs by itself, and when.

mod timetable;
mod timing;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

pub use timetable::LastRun;
pub(crate) use timetable::{Timetable, Turn};
pub(crate) use timing::Calendar;
use timing::{CronLine, Zone};

use crate::{
    catalogue::{Profile, Selection, Test},
    proof::Proof,
    run::RunRequest,
    time::Period,
};

/// The `[jobs.NAME]` tables.
pub type Entries = BTreeMap<String, ScheduleEntry>;

/// The names of the runs that belong to no entry.
pub(crate) const DIAG: &str = "diag";
pub(crate) const RETEST: &str = "retest";
pub(crate) const SUSPECT: &str = "suspect";

const USUAL_GAP: Period = Period::minutes(10);

/// The time in which the tests after jobs are counted against their limit.
pub(crate) fn counting_gap(entries: &Entries, name: Option<&str>) -> Duration {
    let first = || entries.values().find(|entry| entry.after_job);
    let entry = name.and_then(|name| entries.get(name)).or_else(first);
    entry.map_or(USUAL_GAP.0, ScheduleEntry::gap)
}

/// The `[schedule]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// False says that no batch job can hold a GPU that looks idle.
    pub needs_prolog: bool,
    pub boot_deadline: Period,
    /// The most that a host delays a `cron` start.
    pub spread: Period,
    /// The wait after an interrupted run.
    pub retry_after: Period,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            needs_prolog: true,
            boot_deadline: Period::minutes(5),
            spread: Period::minutes(15),
            retry_after: Period::minutes(5),
        }
    }
}

/// A `[jobs.NAME]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct ScheduleEntry {
    pub(crate) enabled: bool,
    pub(crate) tests: Vec<Selection>,
    pub(crate) duration: Option<Period>,
    pub(crate) at_boot: bool,
    pub(crate) every: Option<Period>,
    /// Takes the place of `every`.
    pub(crate) cron: Option<CronLine>,
    /// How long after a `cron` time its run may still start; unset, at any time.
    pub(crate) window: Option<Period>,
    pub(crate) time_zone: Option<Zone>,
    pub(crate) after_change: bool,
    pub(crate) after_fault: bool,
    /// In a batch job's epilog, on its GPUs.
    pub(crate) after_job: bool,
    /// A GPU that has passed within this time is not tested after a job that went well.
    pub(crate) min_gap: Option<Period>,
    /// Once its run is this late, drain the node so that it can run.
    pub(crate) drain_when_overdue: Option<Period>,
}

impl Default for ScheduleEntry {
    fn default() -> Self {
        Self {
            enabled: true,
            tests: Vec::new(),
            duration: None,
            at_boot: false,
            every: None,
            cron: None,
            window: None,
            time_zone: None,
            after_change: false,
            after_fault: false,
            after_job: false,
            min_gap: None,
            drain_when_overdue: None,
        }
    }
}

pub(crate) fn default_entries() -> Entries {
    let periodic = |profile: Profile, every| {
        let entry = ScheduleEntry {
            tests: vec![Selection::Profile(profile)],
            every: Some(every),
            ..ScheduleEntry::default()
        };
        (profile.to_string(), entry)
    };
    let boot = vec![
        Selection::Profile(Profile::Quick),
        Selection::Test(Test::GemmFp64),
    ];
    BTreeMap::from([
        (
            "boot".into(),
            ScheduleEntry {
                tests: boot,
                at_boot: true,
                ..ScheduleEntry::default()
            },
        ),
        (
            "toolchain".into(),
            ScheduleEntry {
                tests: vec![Selection::Test(Test::Toolchain)],
                after_change: true,
                ..ScheduleEntry::default()
            },
        ),
        (
            "after-job".into(),
            ScheduleEntry {
                tests: vec![Selection::Profile(Profile::Quick)],
                after_job: true,
                min_gap: Some(USUAL_GAP),
                ..ScheduleEntry::default()
            },
        ),
        periodic(Profile::Quick, Period::hours(1)),
        periodic(Profile::Standard, Period::days(1)),
        periodic(Profile::BurnIn, Period::days(7)),
    ])
}

impl ScheduleEntry {
    pub(crate) fn request(&self) -> RunRequest {
        RunRequest {
            what: self.tests.clone(),
            duration: self.duration,
            ..RunRequest::default()
        }
    }

    pub(crate) fn gap(&self) -> Duration {
        self.min_gap.unwrap_or(USUAL_GAP).0
    }

    pub(crate) fn proof(&self) -> Proof {
        Proof::new(self.tests.clone(), self.duration)
    }

    pub(crate) fn validate(&self, name: &str) -> Result<(), String> {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        let zero = |period: Option<Period>| period.is_some_and(|period| period.0.is_zero());
        let rules = [
            (
                name.is_empty() || name.len() > 40 || !name.chars().all(plain),
                "",
                "an entry's name is 1 to 40 letters, digits, - and _",
            ),
            (
                [DIAG, RETEST, SUSPECT].contains(&name),
                "",
                "the daemon uses this name for runs of its own",
            ),
            (
                self.tests.is_empty(),
                ".tests",
                "name at least one test, as in tests = [\"quick\"]",
            ),
            (
                self.tests.contains(&Selection::Test(Test::Shmoo)),
                ".tests",
                "shmoo changes clocks, so it is never scheduled",
            ),
            (
                self.enabled && self.when().is_empty(),
                "",
                "say when it runs, with at-boot, every, cron, after-change, after-fault or after-job; or set enabled = false",
            ),
            (
                self.every.is_some_and(|every| every < Period::seconds(1)),
                ".every",
                "must be at least 1s",
            ),
            (zero(self.duration), ".duration", "must be longer than 0s"),
            (zero(self.window), ".window", "must be longer than 0s"),
            (
                self.window.is_some() && self.cron.is_none(),
                ".window",
                "applies only to an entry with cron",
            ),
            (
                self.time_zone.is_some() && self.cron.is_none(),
                ".time-zone",
                "applies only to an entry with cron",
            ),
        ];
        match rules.iter().find(|(broken, ..)| *broken) {
            Some((_, key, rule)) => Err(format!("jobs.{name}{key}: {rule}")),
            None => Ok(()),
        }
    }

    /// Its occasions in words.
    pub(crate) fn when(&self) -> String {
        let occasions = [
            self.at_boot.then(|| "at boot".to_owned()),
            self.timing(),
            self.after_change.then(|| "after a change".to_owned()),
            self.after_fault.then(|| "after a fault".to_owned()),
            self.after_job.then(|| "after a batch job".to_owned()),
        ];
        occasions
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", ")
    }

    fn timing(&self) -> Option<String> {
        let Some(cron) = &self.cron else {
            return self.every.map(|every| format!("every {every}"));
        };
        let zone = self
            .time_zone
            .as_ref()
            .map(|zone| format!(" {zone}"))
            .unwrap_or_default();
        let window = self
            .window
            .map(|window| format!(" for {window}"))
            .unwrap_or_default();
        Some(format!("cron \"{cron}\"{zone}{window}"))
    }
}
