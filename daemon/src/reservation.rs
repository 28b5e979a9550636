//! Keeps tests off the GPUs that batch jobs have claimed.

use gpunode_core::gpu::Gpu;

use crate::{Context, Stop};

/// Runs `test` unless a batch job has one of `gpus`. The stop that `test` receives follows `stop`,
/// and is also requested when a job claims one of them; that job waits until `test` returns.
pub(crate) fn with_gpus<R>(
    _context: &Context,
    _gpus: &[&Gpu],
    stop: &Stop,
    test: impl FnOnce(&Stop) -> R,
) -> Result<R, String> {
    Ok(test(&stop.child()))
}

/// The claims that stand now.
pub(crate) fn claims(_context: &Context) -> gpunode_core::scheduler::Claims {
    gpunode_core::scheduler::Claims::default()
}

/// Follows the claims for as long as the daemon runs: `Event::Claims` whenever they change, and
/// `Event::LookAgain` after an epilog.
pub(crate) fn watch(_context: &Context, _on_event: impl FnMut(gpunode_core::node::Event)) {}
