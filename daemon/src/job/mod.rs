//! Carries out a job: each GPU in its own worker, all GPUs at once.

use gpunode_core::job::{JobPlan, JobUpdate};

use crate::{Context, Stop, platform::Machine, worker::Entry};

pub(crate) const TASKS: &[Entry] = &[];

/// The devices under the burn-in tests.
pub trait Devices {}

impl Devices for Machine {}

/// Gives one result for each planned test on each GPU, and returns when every worker has gone.
pub fn run(
    _context: &Context,
    _plan: &JobPlan,
    _stop: &Stop,
    _on_update: &(dyn Fn(JobUpdate) + Sync),
) {
}
