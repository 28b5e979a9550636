//! Turns a survey of the node into checks.

use std::{collections::BTreeMap, time::Duration};

use serde::{Deserialize, Serialize};

use crate::{config::Config, finding::Check, gpu::Gpu, time::Moment};

/// What the next survey should look at.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct SurveyRequest {}

/// Everything that one passive look at the node gathered, unjudged.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Survey {}

/// What the rules carry from one survey to the next. It is stored, and outlives reboots.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {}

/// Why a survey is taken.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Occasion {
    /// The daemon's timer, a kernel event or an epilog: cheap readings, and slow ones when due.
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
    /// All checks; a slow one that this survey left out repeats its last result.
    pub checks: Vec<Check>,
    pub versions: BTreeMap<String, String>,
    /// Whether the driver answered, so that tests may start.
    pub driver_answers: bool,
    /// Whether links or the fabric are still training after boot, so that tests should wait.
    pub settling: bool,
    pub next_poll: Duration,
}

impl Memory {
    pub fn request(&self, _occasion: Occasion, _config: &Config, _now: Moment) -> SurveyRequest {
        SurveyRequest {}
    }

    pub fn assess(&mut self, _survey: &Survey, _config: &Config, _now: Moment) -> Assessment {
        Assessment::default()
    }
}

/// The `[monitor]` table.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        Ok(())
    }
}
