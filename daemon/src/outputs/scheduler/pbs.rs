//! OpenPBS.

use anyhow::Result;
use gpunode_core::scheduler::{NodeState, output};

use super::{Commands, Driver};

pub(super) struct Pbs<'a>(pub Commands<'a>);

impl Driver for Pbs<'_> {
    fn read(&self) -> Result<NodeState> {
        self.0.ask("pbsnodes", &[&self.0.node()?], output::pbs_node)
    }

    fn drain(&self, reason: &str) -> Result<()> {
        self.0
            .run("pbsnodes", &["-o", "-C", reason, &self.0.node()?])
            .map(drop)
    }

    fn undrain(&self) -> Result<()> {
        self.0
            .run("pbsnodes", &["-r", "-C", "", &self.0.node()?])
            .map(drop)
    }
}
