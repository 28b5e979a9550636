//! Burn-in tests that verify every answer.
//!
//! The tests know only the [`Device`] trait. They hold the truth on the host, and work in batches
//! of under 100 ms, so that they stop soon and suit a GPU with a watchdog.

mod cublas;
mod cuda;
pub mod device;
mod gemm;
mod long_kernel;
pub mod matrix;
mod memory;
pub mod pattern;
mod peak;
mod power;
mod product;
mod selftest;
pub mod signature;
mod sm;
mod sweep;
mod transfer;
mod trial;

pub use cuda::open;
use device::{Device, Result};
use gpunode_core::{
    burn::{Halt, Measurement, Step},
    job::Test,
};
use matrix::Precision;
use trial::Trial;

/// A test's sign of life. An error in answer ends the test.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Pulse {
    Alive,
    /// The start or the end of a wait for a library's files.
    Loading(bool),
    /// Operations or bytes a second in the batch that was just verified.
    Rate(f64),
}

/// Carries out `step`: `peer` on all of `devices`, any other test on the first.
pub fn run(
    devices: &[Box<dyn Device>],
    step: Step,
    seed: u64,
    on_pulse: &dyn Fn(Pulse) -> Result<()>,
) -> Measurement {
    let mut trial = Trial::new(devices[0].as_ref(), step, seed, on_pulse);
    let ended = trial.pulse().and_then(|()| match step.test {
        Test::Sweep => sweep::run(&mut trial),
        Test::Memory => memory::run(&mut trial),
        Test::Sm => sm::run(&mut trial),
        Test::Power => power::run(&mut trial),
        Test::Pcie => transfer::run_pcie(&mut trial),
        Test::Peer => transfer::run_peer(&mut trial, devices),
        Test::LongKernel => long_kernel::run(&mut trial),
        Test::Selftest => selftest::run(&mut trial),
        test => match Precision::of(test) {
            Some(precision) => gemm::run(&mut trial, precision),
            None => Err(Halt::Broken(format!("{test} does not run on a device"))),
        },
    });
    trial.finish(ended.err())
}
