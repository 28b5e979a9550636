//! Runs a test that needs the whole node, or says why it gave way.

use gpunode_core::{
    catalogue::Test,
    finding::Subject,
    run::{RunPlan, TestResult},
};

use crate::{Context, Stop, testing::reservation};

/// `work` gives a result for each of `subjects`, an interrupted one if it was stopped. A failure is
/// reported while the node is still held, since a job that waits for it must not start.
pub(super) fn run(
    context: &Context,
    plan: &RunPlan,
    (test, subjects): (Test, &[Subject]),
    stop: &Stop,
    work: impl FnOnce(&Stop) -> Vec<TestResult>,
    report: impl Fn(Vec<TestResult>),
) {
    let work = |stop: &Stop| {
        let mut results = work(stop);
        let failures = results.extract_if(.., |result| result.advice.is_some());
        report(failures.collect());
        results
    };
    let held = match plan.has_busy_gpu {
        true => Err("a GPU is in use".into()),
        false => reservation::with_node(context, stop, work),
    };
    let gave_way = |subject: &Subject, reason: &str| {
        TestResult::gave_way(test, subject.clone(), reason, &plan.request)
    };
    report(match held {
        Err(rival) => Vec::from_iter(subjects.iter().map(|subject| gave_way(subject, &rival))),
        Ok(held) => {
            let explained = |result: TestResult| match &held.rival {
                Some(rival) if result.interrupted => gave_way(&result.subject, rival),
                _ => result,
            };
            held.outcome.into_iter().map(explained).collect()
        }
    });
}
