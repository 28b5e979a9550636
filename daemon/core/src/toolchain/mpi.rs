//! Judges what the ranks of the MPI probe wrote in their log.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{
    catalogue::{Remedy, Selection, Test},
    finding::{Advice, Blame, Clears, Expectation, Outcome, Subject},
    run::TestResult,
    text::{one_line, shorten},
};

/// Three ranks take the paths that an MPI keeps for sizes other than a power of two.
pub const WORLD_SIZES: [usize; 3] = [2, 3, 4];

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Exit {
    Success,
    /// Its status and what it printed.
    Failed(String),
    /// It was ended at the time limit.
    Hung,
}

/// One run of the launcher.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Launch {
    pub ranks: usize,
    pub exit: Exit,
    /// Lines of `RANK SIZE EVENT TEXT`, where the event is `enter`, `wrong` or `done`.
    pub log: String,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trial {
    /// A compiler or launcher was not found.
    Missing(String),
    /// The compiler failed, with this output.
    NotCompiled(String),
    /// gpunode itself could not look.
    Blind(String),
    Ran(Vec<Launch>),
}

struct Line<'a> {
    rank: &'a str,
    size: usize,
    event: &'a str,
    text: &'a str,
}

impl Launch {
    fn lines(&self) -> impl Iterator<Item = Line<'_>> {
        self.log.lines().filter_map(|line| {
            let mut words = line.splitn(4, ' ');
            Some(Line {
                rank: words.next()?,
                size: words.next()?.parse().ok()?,
                event: words.next()?,
                text: words.next()?,
            })
        })
    }

    /// How many values each rank that came to its end has checked.
    fn checked(&self) -> BTreeMap<&str, u64> {
        let done = self.lines().filter(|line| line.event == "done");
        done.filter_map(|line| Some((line.rank, line.text.parse().ok()?)))
            .collect()
    }

    /// `ranks 0, 2 in MPI_Bcast; rank 1 in MPI_Waitall`. A rank has no number before MPI_Init ends.
    fn whereabouts(&self) -> String {
        let entered = || self.lines().filter(|line| line.event == "enter");
        let numbered = entered().filter(|line| line.size > 0);
        let last: BTreeMap<&str, &str> = numbered.map(|line| (line.rank, line.text)).collect();
        let mut calls: BTreeMap<&str, Vec<&str>> = BTreeMap::new();
        for (rank, call) in &last {
            calls.entry(call).or_default().push(rank);
        }
        let mut places: Vec<String> = calls
            .iter()
            .map(|(call, ranks)| {
                let plural = if ranks.len() == 1 { "" } else { "s" };
                format!("rank{plural} {} in {call}", ranks.join(", "))
            })
            .collect();
        let started = entered().filter(|line| line.size == 0).count();
        if started > last.len() {
            places.push(format!("{} in MPI_Init", started - last.len()));
        }
        if started < self.ranks {
            places.push(format!("{} never started", self.ranks - started));
        }
        places.join("; ")
    }

    /// What went wrong, if anything did.
    pub fn problem(&self) -> Option<String> {
        let ranks = self.ranks;
        if let Some(line) = self.lines().find(|line| ![0, ranks].contains(&line.size)) {
            return Some(format!(
                "asked for {ranks} ranks, the program saw a world of {}: \
                 the compiler and the launcher belong to different MPIs",
                line.size
            ));
        }
        if let Some(Line { rank, text, .. }) = self.lines().find(|line| line.event == "wrong") {
            return Some(format!("wrong answer on rank {rank} of {ranks}: {text}"));
        }
        let places = self.whereabouts();
        match &self.exit {
            Exit::Hung => Some(format!("{ranks} ranks hung and were ended: {places}")),
            Exit::Failed(output) => Some(format!(
                "{ranks} ranks failed ({places}): {}",
                shorten(&one_line(output), 400)
            )),
            Exit::Success if self.checked().len() != ranks => Some(format!(
                "the launcher reported success, but {} of {ranks} ranks finished: {places}",
                self.checked().len()
            )),
            Exit::Success => None,
        }
    }
}

/// `programs` names the compiler and the launcher.
pub fn judge(trial: &Trial, programs: &str, required: bool) -> TestResult {
    let (outcome, detail) = match trial {
        Trial::Missing(why) => (Outcome::Skipped, why.clone()),
        Trial::Blind(why) => (Outcome::Unknown, why.clone()),
        Trial::NotCompiled(output) => (
            Outcome::Warn,
            format!(
                "{programs}: cannot compile an MPI program: {}",
                shorten(&one_line(output), 400)
            ),
        ),
        Trial::Ran(launches) => match launches.iter().find_map(Launch::problem) {
            Some(problem) => (Outcome::Fail, format!("{programs}: {problem}")),
            None if launches.len() < WORLD_SIZES.len() => {
                (Outcome::Unknown, "the MPI probe did not finish".to_owned())
            }
            None => (
                Outcome::Pass,
                format!(
                    "{programs}: broadcast, all-to-all-v, wait-all and a user-defined all-reduce \
                     right on 2, 3 and 4 ranks"
                ),
            ),
        },
    };
    let mut result = TestResult::new(Test::Mpi, Subject::NODE, outcome, detail);
    if matches!(outcome, Outcome::Warn | Outcome::Fail) {
        result.meaning = Some("MPI does not work".into());
    }
    if let Trial::Ran(launches) = trial {
        let checked = launches.iter().flat_map(|run| run.checked().into_values());
        let checked: f64 = checked.map(|count| count as f64).sum();
        result.metrics.insert("values_checked".into(), checked);
    }
    if required && !matches!(outcome, Outcome::Pass | Outcome::Unknown) {
        result.outcome = Outcome::Fail;
        let advice = Advice::new(
            Blame::Toolchain,
            Remedy::Mpi,
            "repair this MPI, which the config requires, then run gpunodectl diag mpi",
            Clears::Retest {
                test: Selection::Test(Test::Mpi),
                at_least: None,
            },
        );
        result.advice = Some(Advice {
            rests_on: Some(Expectation::RequiredMpi),
            ..advice
        });
    }
    result
}

#[cfg(test)]
mod tests {
    use super::*;

    const STARTED: &str = "0 0 enter MPI_Init\n0 0 enter MPI_Init\n";

    fn problem(exit: Exit, log: &str) -> String {
        let launch = Launch {
            ranks: 2,
            exit,
            log: log.to_owned(),
        };
        launch.problem().unwrap_or_default()
    }

    #[test]
    fn ranks_that_each_think_they_are_alone_fail_though_they_exit_well() {
        let log = format!("{STARTED}0 1 done 90\n0 1 done 90\n");
        assert!(problem(Exit::Success, &log).contains("a world of 1"));
    }

    #[test]
    fn a_hang_names_the_call_of_each_rank() {
        let log =
            format!("{STARTED}0 2 enter MPI_Bcast\n1 2 enter MPI_Bcast\n1 2 enter MPI_Waitall\n");
        assert_eq!(
            problem(Exit::Hung, &log),
            "2 ranks hung and were ended: rank 0 in MPI_Bcast; rank 1 in MPI_Waitall"
        );
        assert!(problem(Exit::Hung, STARTED).ends_with(": 2 in MPI_Init"));
    }

    #[test]
    fn a_launcher_that_starts_nothing_does_not_pass() {
        assert!(problem(Exit::Success, "").contains("0 of 2 ranks finished: 2 never started"));
        let log = format!("{STARTED}0 2 done 90\n1 2 done 90\n");
        assert_eq!(problem(Exit::Success, &log), "");
    }

    #[test]
    fn a_missing_mpi_is_skipped_unless_it_is_required() {
        let missing = Trial::Missing("no mpicc".into());
        assert_eq!(judge(&missing, "", false).outcome, Outcome::Skipped);
        assert!(judge(&missing, "", true).advice.is_some());
        assert!(
            judge(&Trial::Blind("no room".into()), "", true)
                .advice
                .is_none()
        );
    }
}
