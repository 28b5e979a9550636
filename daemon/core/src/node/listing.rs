//! What `jobs` and `diag` are told.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{State, jobs::Run, results::is_trial, suspects};
use crate::{
    catalogue::Selection,
    report::{Report, Verdict},
    run::TestResult,
    schedule::{self, LastRun},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScheduleListing {
    pub running: Option<RunStatus>,
    pub jobs: Vec<ScheduleRow>,
    /// Why scheduled jobs do not start at present.
    pub held_back: Option<String>,
    /// Whether a poll or a test of ours may have the driver open.
    pub driver_in_use: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScheduleRow {
    pub name: String,
    pub tests: Vec<Selection>,
    pub when: String,
    pub last: Option<LastRun>,
    pub next: Option<Timestamp>,
    /// Since when a run has been waiting for its turn.
    pub owed_since: Option<Timestamp>,
    /// When it started, if the node went down under it.
    pub took_node_down: Option<Timestamp>,
    /// Why a test that the kernel log called for has not run, and the command that runs it.
    #[serde(default)]
    pub waiting: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RunStatus {
    pub id: u64,
    pub name: String,
    /// From 0 to 1.
    pub done: f64,
    pub doing: String,
    /// Once it has ended: the node's report, with this job's results as its tests.
    pub report: Option<Report>,
}

impl State {
    pub fn schedule_listing(&self) -> ScheduleListing {
        let row = |name: &str, tests: Vec<Selection>, when: String| {
            let account = self.stored.schedule.get(name).cloned().unwrap_or_default();
            ScheduleRow {
                name: name.to_owned(),
                tests,
                when,
                last: account.last,
                next: account.due,
                owed_since: account.owed.map(|owed| owed.since),
                took_node_down: account.took_node_down,
                waiting: None,
            }
        };
        let configured = self.config.jobs.iter().filter(|(_, job)| job.enabled);
        let mut jobs: Vec<ScheduleRow> = configured
            .map(|(name, job)| row(name, job.tests.clone(), job.when()))
            .collect();

        let retests: Vec<_> = self
            .stored
            .faults
            .standing
            .iter()
            .filter_map(|fault| Some((self.retest_for(fault)?.0, fault.retest_at)))
            .collect();
        let retest = row(
            schedule::RETEST,
            retests.iter().map(|(test, _)| *test).collect(),
            "when a fault needs it".into(),
        );
        jobs.push(ScheduleRow {
            next: retests.iter().map(|(_, time)| *time).min(),
            ..retest
        });
        let when = "when the kernel log casts doubt on a GPU";
        let suspect = ScheduleRow {
            waiting: self.why_suspects_wait(),
            ..row(schedule::SUSPECT, vec![suspects::TEST], when.into())
        };
        let diag = row(schedule::DIAG, Vec::new(), "on request".into());
        jobs.extend([suspect, diag].into_iter().filter(|row| {
            row.last.is_some() || row.took_node_down.is_some() || row.waiting.is_some()
        }));
        ScheduleListing {
            running: self
                .work
                .queued
                .iter()
                .chain(&self.work.running)
                .next()
                .map(progress),
            jobs,
            held_back: self.why_jobs_wait().map(String::from),
            driver_in_use: !self.is_quiet(),
        }
    }

    /// The job with this number, or for 0 the latest `diag`.
    pub fn run_status(&self, id: u64) -> Option<RunStatus> {
        let wanted = |run: &&Run| run.id == id || (id == 0 && run.name == schedule::DIAG);
        if let Some(run) = self
            .work
            .queued
            .iter()
            .chain(&self.work.running)
            .chain(&self.work.ended)
            .find(wanted)
        {
            return Some(progress(run));
        }
        let run = self.work.finished_diags.iter().find(wanted)?;
        Some(RunStatus {
            done: 1.0,
            doing: "finished".into(),
            report: Some(self.diag_report(run)),
            ..progress(run)
        })
    }

    fn diag_report(&self, run: &Run) -> Report {
        let trials = run
            .results
            .iter()
            .filter(|result| is_trial(result, &run.request));
        let (mut verdict, mut reason) = self.judge_with(&Vec::from_iter(trials));
        let cut_short = run.cut_short_at();
        let shortfall = if let Some(result) = cut_short {
            let place = result.subject.pci.map(|pci| format!(" on {pci}"));
            let cause = if run.cancelled {
                "cancelled"
            } else {
                &result.detail
            };
            Some(format!(
                "cut short in {}{}: {cause}",
                result.name,
                place.unwrap_or_default()
            ))
        } else {
            (!run.results.iter().any(TestResult::ran) && verdict < Verdict::Drained)
                .then(|| "no test ran".into())
        };
        if let Some(shortfall) = shortfall {
            reason = match verdict {
                Verdict::Healthy => shortfall,
                _ => format!("{shortfall}; {reason}"),
            };
            if verdict != Verdict::Drained {
                verdict = Verdict::Unknown;
            }
        }
        Report {
            verdict,
            reason,
            tests: run.results.clone(),
            cut_short: cut_short.is_some() || (run.cancelled && run.results.is_empty()),
            ..self.report()
        }
    }
}

fn progress(run: &Run) -> RunStatus {
    RunStatus {
        id: run.id,
        name: run.name.clone(),
        done: run.done,
        doing: run.doing.clone(),
        report: None,
    }
}
