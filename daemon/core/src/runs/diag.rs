//! What a `diag` may ask for.

use crate::{
    catalogue::{Selection, Stage},
    config::Config,
    gpu::{self, Gpu},
    run::RunRequest,
};

pub(crate) fn check_request(request: &RunRequest, config: &Config) -> Result<(), String> {
    if request.what.is_empty()
        || request
            .duration
            .is_some_and(|duration| duration.0.is_zero())
    {
        return Err("a run needs at least one test, and a duration above zero".into());
    }
    config.tests.own.check(&request.what)?;
    if request.gpus.iter().any(|id| id.trim().is_empty()) {
        return Err("a GPU's number, PCI address or UUID is empty".into());
    }
    if changes_clocks(&request.what) && !request.allow_clock_changes {
        return Err("shmoo changes the GPU's clocks, so it needs --allow-clock-changes".into());
    }
    Ok(())
}

pub(crate) fn changes_clocks(what: &[Selection]) -> bool {
    what.iter()
        .any(|what| matches!(what, Selection::Test(test) if test.entry().stage == Stage::Clocks))
}

/// The present GPUs among those that the request names.
pub(crate) fn named_gpus(request: &RunRequest, all: &[Gpu]) -> Result<Vec<Gpu>, String> {
    let named = request.gpus.iter().map(|id| gpu::select(all, id));
    let named = named.collect::<Result<Vec<_>, _>>()?;
    let is_named = |gpu: &&Gpu| gpu.present && (named.is_empty() || named.contains(gpu));
    Ok(all.iter().filter(is_named).cloned().collect())
}
