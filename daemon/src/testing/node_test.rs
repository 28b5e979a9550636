//! Supervises the worker of a test whose result is the node's.

use std::time::Instant;

use gpunode_core::{
    catalogue::Test,
    finding::{Outcome, Subject},
    run::TestResult,
    whole_node::{agreed, needs_a_rerun},
};

use crate::{
    Context, Stop,
    worker::{Ending, Launch, Task, supervise},
};

/// `judge` gets all that a worker said, and gives `None` if that is too little. A complaint that may
/// have had a passing cause stands only if a second worker has one too.
pub(super) fn run<T: Task>(
    context: &Context,
    (test, seed): (Test, u64),
    task: &T,
    stop: &Stop,
    judge: impl Fn(Vec<T::Update>, &Ending) -> Option<TestResult>,
) -> TestResult {
    let start = Instant::now();
    let launch = Launch {
        lane: T::NAME.to_owned(),
        silence: context.config.tests.hang_timeout.0,
        environment: Vec::new(),
        account: None,
    };
    let attempt = || {
        let mut updates = Vec::new();
        let ending = match stop.requested() {
            true => Ending::Stopped,
            false => supervise(context, task, &launch, stop, |update| updates.push(update)),
        };
        // What a stopped worker saw counts only if it was wrong.
        let is_wrong = |result: &TestResult| result.advice.is_some() && !needs_a_rerun(result);
        match judge(updates, &ending) {
            Some(result) if !stop.requested() || is_wrong(&result) => result,
            _ if stop.requested() => TestResult::interrupted(test, Subject::NODE, "stopped"),
            _ => TestResult::new(test, Subject::NODE, Outcome::Unknown, ending.to_string()),
        }
    };
    let mut result = attempt();
    if needs_a_rerun(&result) && !context.unkillable.remaining().contains_key(&launch.lane) {
        result = agreed(result, attempt());
    }
    result.seconds = start.elapsed().as_secs_f64();
    result.replay = (result.ran()).then(|| format!("gpunodectl diag {test} --seed {seed}"));
    result
}
