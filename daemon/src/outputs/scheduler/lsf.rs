//! IBM Spectrum LSF.

use anyhow::Result;
use gpunode_core::scheduler::{NodeState, output};

use super::{Commands, Driver};

pub(super) struct Lsf<'a>(pub Commands<'a>);

impl Driver for Lsf<'_> {
    fn read(&self) -> Result<NodeState> {
        self.0
            .ask("bhosts", &["-l", &self.0.node()?], output::lsf_host)
    }

    fn drain(&self, reason: &str) -> Result<()> {
        self.0
            .run("badmin", &["hclose", "-C", reason, &self.0.node()?])
            .map(drop)
    }

    fn undrain(&self) -> Result<()> {
        self.0.run("badmin", &["hopen", &self.0.node()?]).map(drop)
    }
}
