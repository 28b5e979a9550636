//! Judges the answers of the toolchain and MPI probes.

use serde::{Deserialize, Serialize};

/// The `[toolchain]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}

/// The `[mpi]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct MpiSettings {}

impl MpiSettings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}
