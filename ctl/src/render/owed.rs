//! The tests that a node owes.

use gpunode_core::report::{FaultReport, OwedReport, Report};

/// One block for each test, cause and next step, however many GPUs owe it.
pub(super) fn lines(report: &Report) -> String {
    // A fault says itself what clears it.
    let is_retest = |owed: &OwedReport| {
        report
            .faults
            .iter()
            .flat_map(FaultReport::ids)
            .any(|id| *id == owed.id)
    };
    let mut owed = Vec::from_iter(report.owed.iter().filter(|owed| !is_retest(owed)));
    owed.sort_by_key(|owed| key(owed));
    let groups = owed.chunk_by(|one, next| key(one) == key(next));
    groups.map(|group| block(group, report)).collect()
}

fn key(owed: &OwedReport) -> (bool, &str, &str) {
    (!owed.awaited, &owed.summary, &owed.next)
}

fn block(group: &[&OwedReport], report: &Report) -> String {
    let gpus = report
        .gpus
        .iter()
        .filter(|gpu| group.iter().any(|owed| gpu.is(&owed.subject)));
    let numbers = Vec::from_iter(gpus.map(|gpu| gpu.index.to_string()));
    let place = match numbers.len() {
        0 => String::new(),
        1 => format!(", on GPU {}", numbers[0]),
        _ => format!(", on GPUs {}", numbers.join(",")),
    };
    let OwedReport {
        summary,
        next,
        awaited,
        ..
    } = group[0];
    let wait = if *awaited {
        "; batch jobs wait for it"
    } else {
        ""
    };
    format!("  owed: {summary}{place}{wait}\n      next:   {next}\n")
}
