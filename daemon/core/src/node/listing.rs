//! What `jobs` and `diag` are told.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{State, jobs::Run};
use crate::{
    job::{Selection, TestResult},
    report::{Report, Verdict},
    schedule::{self, LastRun},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobList {
    pub running: Option<JobStatus>,
    pub jobs: Vec<JobRow>,
    /// Why scheduled jobs do not start at present.
    pub held_back: Option<String>,
    /// Whether a poll or a test of ours may have the driver open.
    pub driver_in_use: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobRow {
    pub name: String,
    pub tests: Vec<Selection>,
    pub when: String,
    pub last: Option<LastRun>,
    pub next: Option<Timestamp>,
    /// Since when a run has been waiting for its turn.
    pub owed_since: Option<Timestamp>,
    /// When it started, if the node went down under it.
    pub took_node_down: Option<Timestamp>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobStatus {
    pub id: u64,
    pub name: String,
    /// From 0 to 1.
    pub done: f64,
    pub doing: String,
    /// Once it has ended: the node's report, with this job's results as its tests.
    pub report: Option<Report>,
}

impl State {
    pub fn job_list(&self) -> JobList {
        let row = |name: &str, tests: Vec<Selection>, when: String| {
            let account = self.stored.schedule.get(name).cloned().unwrap_or_default();
            JobRow {
                name: name.to_owned(),
                tests,
                when,
                last: account.last,
                next: account.due,
                owed_since: account.owed.map(|owed| owed.since),
                took_node_down: account.took_node_down,
            }
        };
        let configured = self.config.jobs.iter().filter(|(_, job)| job.enabled);
        let mut jobs: Vec<JobRow> = configured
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
        jobs.push(JobRow {
            next: retests.iter().map(|(_, time)| *time).min(),
            ..retest
        });
        for (name, when) in [
            (
                schedule::SUSPECT,
                "when the kernel log casts doubt on a GPU",
            ),
            (schedule::DIAG, "on request"),
        ] {
            jobs.extend(
                Some(row(name, Vec::new(), when.into()))
                    .filter(|row| row.last.is_some() || row.took_node_down.is_some()),
            );
        }
        JobList {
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
    pub fn job_status(&self, id: u64) -> Option<JobStatus> {
        let wanted = |run: &&Run| run.id == id || (id == 0 && run.name == schedule::DIAG);
        if let Some(run) = self
            .work
            .queued
            .iter()
            .chain(&self.work.running)
            .find(wanted)
        {
            return Some(progress(run));
        }
        let run = self.work.finished_diags.iter().find(wanted)?;
        let mut report = Report {
            tests: run.results.clone(),
            ..self.report()
        };
        if !report.tests.iter().any(TestResult::ran) && report.verdict < Verdict::Drained {
            (report.verdict, report.reason) = (Verdict::Unknown, "no test ran".into());
        }
        Some(JobStatus {
            done: 1.0,
            doing: "finished".into(),
            report: Some(report),
            ..progress(run)
        })
    }
}

fn progress(run: &Run) -> JobStatus {
    JobStatus {
        id: run.id,
        name: run.name.clone(),
        done: run.done,
        doing: run.doing.clone(),
        report: None,
    }
}
