//! Combinations of toolkit, driver and architecture that are known to be bad.

use serde::{Deserialize, Serialize};

use super::{RouteTable, Toolkit, Version};

/// What an entry leaves out matches anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, rename_all = "kebab-case")]
pub struct KnownBad {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub toolkit: Option<Version>,
    #[serde(default)]
    pub drivers: Vec<Version>,
    /// Compute capabilities without their dot: 90 for sm_90.
    #[serde(default)]
    pub architectures: Vec<u32>,
    pub reason: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
struct List {
    known_bad: Vec<KnownBad>,
}

impl KnownBad {
    pub(super) fn shipped() -> Vec<Self> {
        let list: List =
            toml::from_str(include_str!("known-bad.toml")).expect("the shipped list is valid");
        list.known_bad
    }

    /// With no `toolkit`, whether the entry is about the driver alone.
    pub(super) fn matches(&self, table: &RouteTable, toolkit: Option<&Toolkit>) -> bool {
        let covers = |listed: &Version, found: &Option<Version>| {
            found.as_ref().is_some_and(|found| listed.covers(found))
        };
        let toolkit_fits = match (&self.toolkit, toolkit) {
            (Some(listed), Some(toolkit)) => covers(listed, &toolkit.version),
            (None, None) => true,
            _ => false,
        };
        toolkit_fits
            && (self.drivers.is_empty()
                || self.drivers.iter().any(|bad| covers(bad, &table.driver)))
            && (self.architectures.is_empty() || self.architectures.contains(&table.architecture))
    }
}
