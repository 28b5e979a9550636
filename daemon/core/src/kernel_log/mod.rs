//! Recognises kernel records and says what each calls for.

use serde::{Deserialize, Serialize};

/// The `[kernel-log]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}
