//! What each record means and calls for. The entries are in catalogue.toml.

use std::{collections::BTreeMap, sync::LazyLock};

use serde::{Deserialize, Serialize};

use super::{Kind, Response, Settings, Topic, record::Variant};
use crate::{
    catalogue::{Part, Profile, Remedy, Selection},
    finding::{Advice, Blame, Clears},
};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
struct Entry {
    /// None: every code of this kind that has no entry of its own.
    #[serde(default)]
    codes: Vec<u32>,
    when: Option<Variant>,
    meaning: String,
    blame: Blame,
    response: Response,
    /// What a retest has to exercise, besides the GPU as a whole.
    part: Option<Part>,
    #[serde(default)]
    hint: String,
}

static ENTRIES: LazyLock<BTreeMap<Kind, Vec<Entry>>> = LazyLock::new(|| {
    toml::from_str(include_str!("catalogue.toml")).expect("the built-in catalogue is valid")
});

static INDEX: LazyLock<BTreeMap<Topic, &Entry>> = LazyLock::new(|| {
    let mut index = BTreeMap::new();
    for (&kind, entries) in &*ENTRIES {
        for entry in entries {
            let codes = entry.codes.iter().copied().map(Some);
            for code in codes.chain(entry.codes.is_empty().then_some(None)) {
                index.insert(
                    Topic {
                        kind,
                        code,
                        variant: entry.when,
                    },
                    entry,
                );
            }
        }
    }
    index
});

/// The catalogue's word on a topic, with the site's overrides applied.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Rating {
    pub meaning: &'static str,
    pub blame: Blame,
    pub response: Response,
    /// Whether the configuration chose `response`.
    pub overridden: bool,
    /// Whether the catalogue has an entry for this very code.
    pub known: bool,
    #[serde(skip)]
    pub(super) part: Option<Part>,
    #[serde(skip)]
    hint: &'static str,
}

impl Topic {
    pub fn rate(self, settings: &Settings) -> Rating {
        let entry: &'static Entry = [
            (self.code, self.variant),
            (self.code, None),
            (None, self.variant),
            (None, None),
        ]
        .into_iter()
        .find_map(|(code, variant)| {
            INDEX.get(&Self {
                code,
                variant,
                ..self
            })
        })
        .expect("every kind has a general entry");
        // Good news never drains, whatever the site has chosen for the bad news under the same code.
        let chosen = settings
            .response_to(self)
            .filter(|&chosen| self.variant != Some(Variant::Recovered) || chosen < entry.response);
        Rating {
            meaning: &entry.meaning,
            blame: entry.blame,
            response: chosen.unwrap_or(entry.response),
            overridden: chosen.is_some(),
            known: self.code.is_none() || !entry.codes.is_empty(),
            part: entry.part,
            hint: &entry.hint,
        }
    }
}

impl Rating {
    /// The admin's next step.
    pub fn action(&self) -> String {
        let step = match (self.response, self.blame) {
            (Response::Log, Blame::Application) => "tell the user, whose program needs fixing",
            (Response::Ignore | Response::Log, _) => "none",
            (Response::Warn, _) => "none now; watch for more with gpunodectl events",
            (Response::Test, _) => "gpunodectl diag",
            (Response::Reset, _) => {
                "gpunodectl bundle, then reset the GPU (nvidia-smi --gpu-reset) or reboot"
            }
            (Response::Reboot, _) => "gpunodectl bundle, then reboot",
            (Response::Drain, _) => "gpunodectl bundle, then inspect the hardware",
        };
        match self.hint {
            "" => step.to_owned(),
            hint => format!("{step}. {hint}"),
        }
    }

    /// `None` if the record does not drain.
    pub fn advice(&self) -> Option<Advice> {
        let test = Selection::Profile(Profile::Standard);
        let (remedy, clears) = match self.response {
            Response::Ignore | Response::Log | Response::Warn | Response::Test => return None,
            Response::Reset => (
                Remedy::Reset,
                Clears::Retest {
                    test,
                    at_least: None,
                },
            ),
            Response::Reboot => (Remedy::Reboot, Clears::Reboot { test }),
            Response::Drain => (Remedy::Inspect, Clears::Operator),
        };
        // A fault blames someone; a record that names no culprit is at least the driver's demand.
        let blame = match self.blame {
            Blame::Info => Blame::Driver,
            blame => blame,
        };
        Some(Advice {
            part: self.part,
            ..Advice::new(blame, remedy, self.action(), clears)
        })
    }
}

/// Every reading of a code: one, unless the rest of the message decides.
pub fn explain(kind: Kind, code: Option<u32>, settings: &Settings) -> Vec<(Topic, Rating)> {
    let variants_of = |code| -> Vec<Option<Variant>> {
        let topics = INDEX
            .keys()
            .filter(|topic| topic.kind == kind && topic.code == code);
        topics.map(|topic| topic.variant).collect()
    };
    let mut variants = variants_of(code);
    if variants.is_empty() {
        variants = variants_of(None);
    }
    // The reading for a message that lacks its usual flags comes last.
    variants.sort_by_key(Option::is_none);
    let topics = variants.into_iter().map(|variant| Topic {
        kind,
        code,
        variant,
    });
    topics.map(|topic| (topic, topic.rate(settings))).collect()
}
