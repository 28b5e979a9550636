//! Joins the whole reports of one node, such as those of a burn-in, a shmoo and a later `status`.

use crate::{report::Report, run::TestResult};

/// One report for each machine among `namesakes`: its newest, with the results that only older
/// ones have.
pub fn machines(mut namesakes: Vec<Report>) -> Vec<Report> {
    namesakes.sort_by_key(|report| report.generated);
    let mut machines: Vec<Report> = Vec::new();
    for mut report in namesakes {
        match machines.iter_mut().find(|older| may_be(older, &report)) {
            Some(older) => {
                inherit(&mut report, std::mem::take(&mut older.tests));
                *older = report;
            }
            None => machines.push(report),
        }
    }
    machines
}

fn may_be(one: &Report, other: &Report) -> bool {
    let shared =
        (one.gpus.iter()).any(|gpu| other.gpus.iter().any(|theirs| theirs.uuid == gpu.uuid));
    shared || one.gpus.is_empty() || other.gpus.is_empty()
}

fn inherit(report: &mut Report, older: Vec<TestResult>) {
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
