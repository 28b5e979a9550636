//! Plans burn-in tests and judges what they measured.

mod plan;

pub use plan::tests_in;
use serde::{Deserialize, Serialize};

/// The `[tests]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}
