//! The settings, with their defaults.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::{burn, checks, kernel_log, toolchain};

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub node: Node,
    pub paths: Paths,
    pub monitor: checks::Settings,
    pub kernel_log: kernel_log::Settings,
    pub tests: burn::Settings,
    pub toolchain: toolchain::Settings,
    pub mpi: toolchain::MpiSettings,
}

impl Config {
    /// Rules that span keys or files. An error starts with the dotted key at fault and a colon.
    pub fn validate(&self) -> Result<(), String> {
        self.monitor.validate()?;
        self.kernel_log.validate()?;
        self.tests.validate()?;
        self.toolchain.validate()?;
        self.mpi.validate()
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Node {
    /// Unset: at least one, and as many as last accepted. Zero: a CPU node.
    pub expected_gpus: Option<u32>,
    pub observe_only: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Paths {
    pub state_dir: PathBuf,
    pub runtime_dir: PathBuf,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            state_dir: "/var/lib/gpunode".into(),
            runtime_dir: "/run/gpunode".into(),
        }
    }
}
