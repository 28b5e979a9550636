//! What the rules make of one survey.

use std::{collections::BTreeMap, time::Duration};

use crate::{
    finding::{Check, Outcome, Subject},
    gpu::{self, Gpu},
};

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

impl Assessment {
    pub(crate) fn failures(&self) -> impl Iterator<Item = &Check> {
        self.checks
            .iter()
            .filter(|check| check.outcome == Outcome::Fail)
    }

    pub(crate) fn unconfirmed(&self) -> impl Iterator<Item = &Check> {
        self.checks.iter().filter(|check| check.unconfirmed)
    }

    pub(crate) fn fails(&self, gpu: &Gpu) -> bool {
        self.failures().any(|check| gpu.is(&check.subject))
    }

    pub(crate) fn gpus_of(&self, subject: &Subject) -> Vec<&Gpu> {
        gpu::behind(subject, &self.gpus)
    }
}
