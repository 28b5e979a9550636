//! The `[kernel-log]` table.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Kind, Response, Topic};
use crate::time::Period;

/// How many programs are remembered for each GPU.
pub(super) const PROGRAMS_KEPT: usize = 16;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub(super) warn_for: Period,
    pub(super) programs_before_test: usize,
    pub(super) corrected_aer_per_hour: u64,
    xid: BTreeMap<Code, Response>,
    sxid: BTreeMap<Code, Response>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            warn_for: Period::hours(24),
            programs_before_test: 3,
            corrected_aer_per_hour: 100,
            xid: BTreeMap::new(),
            sxid: BTreeMap::new(),
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        if !(2..=PROGRAMS_KEPT).contains(&self.programs_before_test) {
            return Err(format!(
                "kernel-log.programs-before-test: must be from 2 to {PROGRAMS_KEPT}"
            ));
        }
        if self.corrected_aer_per_hour == 0 {
            return Err("kernel-log.corrected-aer-per-hour: must be at least 1".to_owned());
        }
        Ok(())
    }

    /// Whether the site has made the code behind the fault called `name` drain.
    pub(crate) fn makes_drain(&self, name: &str) -> bool {
        let tables = [(Kind::Xid, &self.xid), (Kind::Sxid, &self.sxid)];
        tables.into_iter().any(|(kind, table)| {
            let topic = |code| Topic {
                kind,
                code: Some(code),
                variant: None,
            };
            let mut draining = table.iter().filter(|(_, response)| response.drains());
            draining.any(|(code, _)| topic(code.0).fault_name() == name)
        })
    }

    /// The site's own response to this code, if it has set one.
    pub(super) fn response_to(&self, topic: Topic) -> Option<Response> {
        let table = match topic.kind {
            Kind::Xid => &self.xid,
            Kind::Sxid => &self.sxid,
            _ => return None,
        };
        table.get(&Code(topic.code?)).copied()
    }
}

/// TOML keys are always strings.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Code(u32);

impl FromStr for Code {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.parse()
            .map(Self)
            .map_err(|_| format!("{text:?} is not a code; write one number, as in 63 = \"reset\""))
    }
}

impl fmt::Display for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

serde_as_text!(Code);
