//! Turns a survey of the node into checks.
//!
//! A fault is keyed by its check's name and subject, so both stay the same from survey to survey,
//! and conditions that clear differently have different names.

mod census;
mod counters;
mod cuda;
pub mod devices;
mod driver;
mod engine;
mod findings;
mod headless;
mod inventory;
mod links;
mod memory_errors;
mod modes;
mod settings;
mod site;
pub mod survey;
#[cfg(test)]
mod tests;
mod thermal;
mod versions;

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

pub use engine::RuleEngine;
pub use inventory::{Change, ChangeKind, Inventory, InventoryCard};
pub(crate) use links::can_accept_link;
pub use settings::{Settings, SiteCheck};
pub use survey::{Survey, SurveyRequest};

use crate::{finding::Check, gpu::Gpu};

/// Why a survey is taken.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Occasion {
    /// The daemon's timer, a kernel event or an epilog: cheap readings, and slow ones when due.
    #[default]
    Poll,
    /// The daemon's first look, and the one before a job: the CUDA probe too.
    Thorough,
    /// Stand-alone `check`: everything, judged at once, since there is no second look.
    Alone,
    /// Stand-alone `diag`, and a hook with no daemon: as `Alone`, less the slow readings.
    Brief,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Assessment {
    /// In PCI order, vanished cards included.
    pub gpus: Vec<Gpu>,
    /// All checks, causes before their effects; a slow one that this survey left out repeats its
    /// last result.
    pub checks: Vec<Check>,
    pub versions: BTreeMap<String, String>,
    /// Whether the driver answered, so that tests may start.
    pub driver_answers: bool,
    /// Whether links or the fabric are still training after boot, so that tests should wait.
    pub settling: bool,
    pub next_poll: Duration,
}
