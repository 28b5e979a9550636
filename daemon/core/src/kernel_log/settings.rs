//! The `[kernel-log]` table.

use std::{collections::BTreeMap, fmt, str::FromStr};

use serde::{Deserialize, Serialize};

use super::{Kind, Response, Topic, catalogue, pattern::Pattern};
use crate::{finding::Blame, time::Period};

/// How many programs are remembered for each GPU.
pub(super) const PROGRAMS_KEPT: usize = 16;
/// Each is tried on every line of the log.
const MOST_MESSAGES: usize = 64;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    pub(super) warn_for: Period,
    pub(super) programs_before_test: usize,
    pub(super) corrected_aer_per_hour: u64,
    xid: BTreeMap<Code, Response>,
    sxid: BTreeMap<Code, Response>,
    messages: BTreeMap<Kind, Message>,
}

/// A message of the site's own, or its own response to one in the catalogue.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Message {
    text: Option<Pattern>,
    pub response: Response,
    pub meaning: Option<String>,
    pub blame: Option<Blame>,
    pub action: Option<String>,
}

impl Message {
    fn validate(&self, name: Kind) -> Result<(), String> {
        let is_built_in = catalogue::entry(Topic::new(name, None, None)).is_some();
        let has_words = self.meaning.is_some() || self.blame.is_some() || self.action.is_some();
        let problem = match (name, is_built_in, &self.text) {
            (Kind::Xid | Kind::Sxid | Kind::Aer, ..) => ": choose another name",
            (_, true, text) if text.is_some() || has_words => {
                ": the catalogue has a message of this name, so give only a response, or choose another name"
            }
            (_, false, None) => ".text: give the text that the message starts with",
            _ => return Ok(()),
        };
        Err(format!("kernel-log.messages.{name}{problem}"))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            warn_for: Period::hours(24),
            programs_before_test: 3,
            corrected_aer_per_hour: 100,
            xid: BTreeMap::new(),
            sxid: BTreeMap::new(),
            messages: BTreeMap::new(),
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
        if self.messages.len() > MOST_MESSAGES {
            return Err(format!(
                "kernel-log.messages: at most {MOST_MESSAGES} are allowed"
            ));
        }
        let mut messages = self.messages.iter();
        messages.try_for_each(|(&name, message)| message.validate(name))
    }

    /// Whether the site has made the record behind the fault called `name` drain.
    pub(crate) fn makes_drain(&self, name: &str) -> bool {
        let xids = self.xid.keys().map(|code| (Kind::Xid, Some(code.0)));
        let sxids = self.sxid.keys().map(|code| (Kind::Sxid, Some(code.0)));
        let messages = self.messages.keys().map(|&kind| (kind, None));
        xids.chain(sxids).chain(messages).any(|(kind, code)| {
            let topic = Topic::new(kind, code, None);
            self.response_to(topic).is_some_and(Response::drains) && topic.fault_name() == name
        })
    }

    /// The site's own response to this topic, if it has set one.
    pub(super) fn response_to(&self, topic: Topic) -> Option<Response> {
        let table = match topic.kind {
            Kind::Xid => &self.xid,
            Kind::Sxid => &self.sxid,
            name => return Some(self.message(name)?.response),
        };
        table.get(&Code(topic.code?)).copied()
    }

    pub(super) fn message(&self, name: Kind) -> Option<&Message> {
        self.messages.get(&name)
    }

    pub(super) fn patterns(&self) -> impl Iterator<Item = (Kind, &Pattern)> {
        let messages = self.messages.iter();
        messages.filter_map(|(&name, message)| Some((name, message.text.as_ref()?)))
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
