//! The `host` test: known answers on every CPU, then every NUMA node's memory.

mod layout;
mod task;

use gpunode_core::{burn::Step, run::TestResult, whole_node::host};

use super::node_test;
use crate::{Context, Stop, worker::Entry};

pub(crate) const TASKS: &[Entry] = &[Entry::of::<task::HostTask>()];

pub(crate) fn run(context: &Context, step: Step, seed: u64, stop: &Stop) -> TestResult {
    let task = task::HostTask {
        duration: step.duration,
        seed,
    };
    node_test::run(context, (step.test, seed), &task, stop, |updates, _| {
        let nodes = updates.into_iter().flatten().next()?;
        Some(host::judge(&nodes, &context.config.tests))
    })
}
