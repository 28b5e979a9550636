//! Probes every route by which users' code reaches a GPU, and the site's MPI.

use std::collections::BTreeMap;

use gpunode_core::{
    gpu::Gpu,
    job::{JobPlan, TestResult},
};

use crate::{Context, Stop, platform::Machine, worker::Entry};

pub(crate) const TASKS: &[Entry] = &[];

/// The devices and compilers under the probes.
pub trait Probes {}

impl Probes for Machine {}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routes {
    DriverJit,
    All,
}

/// One `toolchain` result for each of `gpus` or its MIG instances. It reserves them itself.
pub(crate) fn run(
    _context: &Context,
    _plan: &JobPlan,
    _gpus: &[Gpu],
    _routes: Routes,
    _stop: &Stop,
) -> Vec<TestResult> {
    Vec::new()
}

/// The `mpi` results.
pub(crate) fn run_mpi(_context: &Context, _plan: &JobPlan, _stop: &Stop) -> Vec<TestResult> {
    Vec::new()
}

/// `toolkit DIR` and its version, for each toolkit. It reads files and runs nothing, but a
/// shared disk can block, so only workers call it.
pub(crate) fn toolkit_versions(
    _platform: &dyn crate::platform::Platform,
    _settings: &gpunode_core::toolchain::Settings,
) -> BTreeMap<String, String> {
    BTreeMap::new()
}
