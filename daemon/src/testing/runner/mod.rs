//! Carries out a run: each GPU in its own worker, all GPUs at once.

mod attempt;
mod clocks;
mod jit_cache;
mod progress;
mod sequence;
mod shmoo;
mod task;
mod whole_node;

pub(crate) use clocks::restore_left_locked;
use gpunode_core::run::{RunPlan, RunUpdate};

use crate::{Context, Stop, worker::Entry};

pub(crate) const TASKS: &[Entry] = &[Entry::of::<task::Burn>(), Entry::of::<clocks::ClockTask>()];

/// Gives one result for each planned test on each GPU, and returns when every worker has gone.
pub(crate) fn run(
    context: &Context,
    plan: &RunPlan,
    stop: &Stop,
    on_update: &(dyn Fn(RunUpdate) + Sync),
) {
    restore_left_locked(context);
    sequence::Runner::new(context, plan, stop, on_update).run();
}
