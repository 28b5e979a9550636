//! Joins the whole reports of one node, such as those of a burn-in, a shmoo and a later `status`.

use super::namesakes::{Namesake, newest_of_each};
use crate::{report::Report, run::TestResult};

/// One report for each machine among `namesakes`: its newest, with the results that only older
/// ones have.
pub fn machines(mut namesakes: Vec<Report>) -> Vec<Report> {
    namesakes.sort_by_key(|report| report.generated);
    newest_of_each(namesakes)
}

impl Namesake for Report {
    fn uuids(&self) -> impl Iterator<Item = &str> {
        self.gpus.iter().map(|gpu| gpu.uuid.as_str())
    }

    fn inherit(&mut self, older: Self) {
        inherit_results(self, older.tests);
    }
}

fn inherit_results(report: &mut Report, older: Vec<TestResult>) {
    for old in older {
        let is_fitted = old.subject.pci.is_none()
            || (report.gpus.iter()).any(|gpu| gpu.subject().is(&old.subject));
        let same_test = |new: &&mut TestResult| {
            new.name == old.name && new.subject.is(&old.subject) && new.instance == old.instance
        };
        match report.tests.iter_mut().find(same_test) {
            // `status` repeats a result without its series and evidence.
            Some(new) if !new.ran() || (new.finished == old.finished && is_bare(new)) => *new = old,
            None if is_fitted => report.tests.push(old),
            _ => {}
        }
    }
}

fn is_bare(result: &TestResult) -> bool {
    result.finished.is_some() && result.series.is_empty() && result.evidence.is_empty()
}
