//! Carries out a job: each GPU in its own worker, all GPUs at once.

mod attempt;
mod clocks;
mod jit_cache;
mod progress;
mod runner;
pub(crate) mod sensors;
mod shmoo;
mod task;

use std::path::PathBuf;

pub(crate) use clocks::restore_left_locked;
use gpunode_core::{
    burn::Halt,
    run::{RunPlan, RunUpdate},
};
use gpunode_kernels::{
    burn::{self, device::Device},
    driver,
};
pub(crate) use runner::all_at_once;

use crate::{Context, Stop, platform::Machine, worker::Entry};

pub(crate) const TASKS: &[Entry] = &[Entry::of::<task::Burn>(), Entry::of::<clocks::ClockTask>()];

/// The devices under the burn-in tests.
pub trait Devices {
    /// Does the slow part of `open_devices` that takes no GPU from anyone.
    fn start_driver(&self) {}

    /// Opens the GPUs or MIG instances `uuids`, which are all that this worker can see.
    fn open_devices(
        &self,
        uuids: &[String],
        cublas_dirs: &[PathBuf],
    ) -> Result<Vec<Box<dyn Device>>, Halt>;

    /// Multiplies every duration that a request leaves open.
    fn time_scale(&self) -> f64 {
        1.0
    }
}

impl Devices for Machine {
    fn start_driver(&self) {
        // An error comes again when a device is opened.
        let _ = driver::version();
    }

    fn open_devices(
        &self,
        uuids: &[String],
        cublas_dirs: &[PathBuf],
    ) -> Result<Vec<Box<dyn Device>>, Halt> {
        (0..uuids.len())
            .map(|ordinal| burn::open(ordinal, cublas_dirs))
            .collect()
    }
}

/// Gives one result for each planned test on each GPU, and returns when every worker has gone.
pub fn run(context: &Context, plan: &RunPlan, stop: &Stop, on_update: &(dyn Fn(RunUpdate) + Sync)) {
    restore_left_locked(context);
    runner::Runner::new(context, plan, stop, on_update).run();
}
