//! Grid Engine, in which a host is drained by disabling each of its queue instances.

use std::{collections::BTreeSet, path::PathBuf};

use anyhow::{Context as _, Result};
use gpunode_core::scheduler::{
    NodeState,
    output::{Disabled, Queues},
};

use super::{Commands, Driver};
use crate::os::files::{self, read_json};

pub(super) struct GridEngine<'a>(pub Commands<'a>);

impl GridEngine<'_> {
    fn record_file(&self) -> PathBuf {
        self.0.0.config.paths.state_dir.join("disabled-queues.json")
    }

    fn record(&self, ours: &Disabled) -> Result<()> {
        files::publish(&self.record_file(), &serde_json::to_vec(ours)?)
            .context("cannot record which queues gpunode has disabled")
    }

    /// The host's queues, and those of them that are disabled because of us.
    fn queues(&self) -> Result<(Queues, Disabled)> {
        let pattern = format!("*@{}", self.0.node()?);
        let queues = self.0.ask("qstat", &["-f", "-q", &pattern], Queues::read)?;
        let mut ours: Disabled = read_json(&self.record_file()).unwrap_or_default();
        // Once someone has enabled a queue, it is no longer ours if it is disabled again.
        if !ours.queues.is_subset(&queues.disabled) {
            ours.queues.retain(|queue| queues.disabled.contains(queue));
            self.record(&ours)?;
        }
        Ok((queues, ours))
    }

    fn modify(&self, option: &str, queues: &BTreeSet<String>) -> Result<()> {
        for queue in queues {
            self.0.run("qmod", &[option, queue])?;
        }
        Ok(())
    }
}

impl Driver for GridEngine<'_> {
    fn read(&self) -> Result<NodeState> {
        let (queues, ours) = self.queues()?;
        Ok(queues.state(&ours))
    }

    fn drain(&self, reason: &str) -> Result<()> {
        let (queues, mut ours) = self.queues()?;
        ours.reason = reason.to_owned();
        ours.queues.extend(queues.enabled.iter().cloned());
        // First, so that a crash cannot leave a queue disabled and disowned.
        self.record(&ours)?;
        self.modify("-d", &queues.enabled)
    }

    fn undrain(&self) -> Result<()> {
        self.modify("-e", &self.queues()?.1.queues)
    }
}
