//! What `schedule` and `diag` are told.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::State;
use crate::{
    catalogue::{Profile, Selection},
    owed::Debt,
    report::{Report, Verdict},
    run::TestResult,
    runs::{Lane, Origin, Run},
    schedule::LastRun,
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ScheduleListing {
    pub running: Option<RunStatus>,
    pub jobs: Vec<ScheduleRow>,
    /// Why scheduled runs do not start at present.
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
    /// Once it has ended: the node's report, with this run's results as its tests.
    pub report: Option<Report>,
}

impl State {
    pub fn schedule_listing(&self) -> ScheduleListing {
        let (words, fatal_runs) = (self.wording(), self.fatal_runs());
        let debts_of = |origin: &Origin| {
            Vec::from_iter(
                self.owed
                    .all()
                    .iter()
                    .filter(|debt| Origin::of(debt, &self.config) == *origin),
            )
        };
        let row = |origin: Origin, tests: Vec<Selection>, when: &str| {
            let (name, debts) = (origin.name(), debts_of(&origin));
            let due = debts
                .iter()
                .filter(|debt| debt.is_due(self.now.wall) && !debt.cause().is_fault());
            ScheduleRow {
                name: name.to_owned(),
                tests,
                when: when.to_owned(),
                last: self.timetable.last(name).cloned(),
                next: self.timetable.due(name),
                owed_since: due
                    .map(|debt| debt.since())
                    .chain(self.timetable.pending_since(name))
                    .min(),
                took_node_down: fatal_runs.get(name).copied(),
                waiting: None,
            }
        };
        let entries = self.config.jobs.iter().filter(|(_, entry)| entry.enabled);
        let mut jobs = Vec::from_iter(entries.map(|(name, entry)| {
            row(
                Origin::Entry(name.clone()),
                entry.tests.clone(),
                &entry.when(),
            )
        }));

        let can_count = |debt: &&Debt| {
            self.outlook()
                .is_some_and(|outlook| debt.proof().can_count(outlook.scene))
        };
        let retests = Vec::from_iter(debts_of(&Origin::Retest).into_iter().filter(can_count));
        let mut tests = Vec::from_iter(retests.iter().flat_map(|debt| debt.proof().tests.clone()));
        tests.sort();
        tests.dedup();
        jobs.push(ScheduleRow {
            next: retests.iter().map(|debt| debt.next_try()).min(),
            ..row(Origin::Retest, tests, "when a test is owed")
        });
        let standard = vec![Selection::Profile(Profile::Standard)];
        let suspect = ScheduleRow {
            waiting: words.waiting_doubts().next().map(|(_, next)| next),
            ..row(Origin::Suspect, standard, "when a GPU is in doubt")
        };
        let has_news = |row: &ScheduleRow| {
            row.last.is_some() || row.took_node_down.is_some() || row.waiting.is_some()
        };
        jobs.extend(
            [suspect, row(Origin::Diag, Vec::new(), "on request")]
                .into_iter()
                .filter(has_news),
        );
        ScheduleListing {
            running: self.runs.active().next().map(progress),
            jobs,
            held_back: words.held_back().map(|why| why.to_string()),
            driver_in_use: !self.is_quiet(),
        }
    }

    /// The run with this number, or for 0 the latest `diag`.
    pub fn run_status(&self, id: u64) -> Option<RunStatus> {
        let wanted = |run: &&Run| run.id == id || (id == 0 && run.is_diag());
        if let Some(run) = self.runs[Lane::Main].unfinished().find(wanted) {
            return Some(progress(run));
        }
        let run = self.runs[Lane::Main].finished_diags().find(wanted)?;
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
            .filter(|result| run.order.request.is_trial(result));
        let admission = self.decide(&self.self_checks(), &Vec::from_iter(trials));
        let (mut verdict, mut reason) = (admission.verdict, admission.reason);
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
        name: run.name().to_owned(),
        done: run.done,
        doing: run.doing.clone(),
        report: None,
    }
}
