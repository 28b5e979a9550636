//! What a record means and calls for, by the catalogue and the site's config.

use serde::Serialize;

use super::{
    Kind, Response, Settings, Topic,
    catalogue::{self, Storm},
    topic::Variant,
};
use crate::{
    catalogue::{Part, Profile, Remedy, Selection},
    finding::{Advice, Blame, Clears},
};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Rating<'a> {
    pub meaning: &'a str,
    pub blame: Blame,
    pub response: Response,
    /// Whether the configuration chose `response`.
    pub overridden: bool,
    /// Whether the catalogue has an entry for this very code.
    pub known: bool,
    #[serde(skip)]
    pub(super) part: Option<Part>,
    #[serde(skip)]
    pub(super) storm: Option<Storm>,
    /// In place of the usual step for its response.
    #[serde(skip)]
    step: Option<&'a str>,
    #[serde(skip)]
    hint: &'a str,
}

impl Topic {
    /// A record that names its cause weighs what that would, but is not itself to blame.
    pub fn rate(self, settings: &Settings) -> Rating<'_> {
        let own = self.rate_alone(settings);
        match self.caused_by.map(|_| self.origin().rate_alone(settings)) {
            Some(cause) if cause.response > own.response => Rating {
                blame: own.blame,
                ..cause
            },
            _ => own,
        }
    }

    fn rate_alone(self, settings: &Settings) -> Rating<'_> {
        let Some(entry) = catalogue::entry(self) else {
            return self.rate_as_sites(settings);
        };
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
            storm: entry.storm.filter(|_| chosen.is_none()),
            step: entry.action.as_deref().filter(|_| chosen.is_none()),
            hint: &entry.hint,
        }
    }

    /// One that has left the config calls for nothing.
    fn rate_as_sites(self, settings: &Settings) -> Rating<'_> {
        let message = settings.message(self.kind);
        let meaning = message.and_then(|message| message.meaning.as_deref());
        Rating {
            meaning: meaning.unwrap_or("a message that this site watches for"),
            blame: (message.and_then(|message| message.blame)).unwrap_or(Blame::Info),
            response: message.map_or(Response::Ignore, |message| message.response),
            overridden: true,
            known: false,
            part: None,
            storm: None,
            step: message.and_then(|message| message.action.as_deref()),
            hint: "",
        }
    }
}

impl Rating<'_> {
    /// The admin's next step.
    pub fn action(&self) -> String {
        let step = match (self.response, self.blame, self.step) {
            (Response::Log, Blame::Application, _) => "tell the user, whose program needs fixing",
            (Response::Ignore | Response::Log, ..) => "none",
            (.., Some(step)) => step,
            (Response::Warn, ..) => "none now; watch for more with gpunodectl events",
            (Response::Test, ..) => "gpunodectl diag",
            (Response::Reset, ..) => {
                "gpunodectl bundle, then reset the GPU (nvidia-smi -r -i ADDRESS) or reboot"
            }
            (Response::Reboot, ..) => "gpunodectl bundle, then reboot",
            (Response::Drain, ..) => "gpunodectl bundle, then inspect the hardware",
        };
        match self.hint {
            "" => step.to_owned(),
            hint => format!("{step}. {hint}"),
        }
    }

    /// What many such records call for, in words.
    pub fn in_a_storm(&self) -> Option<String> {
        let Storm {
            from,
            response,
            daily,
        } = self.storm?;
        let span = if daily { "a day" } else { "one incident" };
        Some(format!("from {from} in {span}, {}", response.effect()))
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

/// Every reading of a code: one, unless the rest of the message decides. A name that neither the
/// catalogue nor the site knows has none.
pub fn explain(kind: Kind, code: Option<u32>, settings: &Settings) -> Vec<(Topic, Rating<'_>)> {
    let mut variants = catalogue::variants(kind, code);
    if variants.is_empty() {
        variants = catalogue::variants(kind, None);
    }
    if variants.is_empty() {
        variants.extend(settings.message(kind).map(|_| None));
    }
    // The reading for a message that lacks its usual flags comes last.
    variants.sort_by_key(Option::is_none);
    let topics = variants.into_iter();
    let topics = topics.map(|variant| Topic::new(kind, code, variant));
    topics.map(|topic| (topic, topic.rate(settings))).collect()
}
