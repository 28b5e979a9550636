//! A burst of records from one device, told as one story.

use super::{Kind, Rating, Record, Response, Settings, Topic};
use crate::{
    pci::PciAddress,
    stored::{IncidentPartRecord, IncidentRecord, TopicRecord},
};

/// This many seconds without a record end an incident.
pub(super) const QUIET_SECONDS: u32 = 60;

/// Past this many topics, only one that is graver than all before it is added.
const TOPICS_KEPT: usize = 12;

#[derive(Debug, Clone, PartialEq)]
struct Part {
    topic: Topic,
    response: Response,
    /// The switch or port that first reported it.
    relay: Option<PciAddress>,
    count: u64,
}

impl Part {
    fn tell(&self, explained: bool, settings: &Settings) -> String {
        let mut text = self.topic.to_string();
        if let Some(relay) = self.relay {
            text += &format!(" at {relay}");
        }
        if explained {
            text += &format!(": {}", self.topic.rate(settings).meaning);
        }
        if self.count > 1 {
            text += &format!(" x{}", self.count);
        }
        text
    }
}

/// Its parts are in the order in which they first appeared.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Incident {
    parts: Vec<Part>,
}

impl Incident {
    /// Returns what `count` such records weigh here, and whether they are news.
    pub(super) fn add<'a>(
        &mut self,
        record: &Record,
        count: u64,
        settings: &'a Settings,
    ) -> (Rating<'a>, bool) {
        let topic = self.without_known_cause(record.topic);
        let mut rating = topic.rate(settings);
        if let Some(storm) = rating.storm
            && self.count_like(topic).saturating_add(count) >= storm.from
        {
            rating.response = storm.response;
        }
        let response = rating.response;
        if let Some(part) = self.parts.iter_mut().find(|part| part.topic == topic) {
            let has_risen = response > part.response;
            part.count = part.count.saturating_add(count);
            part.response = part.response.max(response);
            return (rating, has_risen);
        }
        let admitted = self.parts.len() < TOPICS_KEPT || response > self.response();
        if admitted {
            self.parts.push(Part {
                topic,
                response,
                relay: record.relay(),
                count,
            });
        }
        (rating, admitted)
    }

    /// A cause whose own record is here has been weighed already, and by more than its code.
    fn without_known_cause(&self, topic: Topic) -> Topic {
        let is_known = |code: &u32| {
            let mut topics = self.parts.iter().map(|part| part.topic);
            topics.any(|known| (known.kind, known.code) == (Kind::Xid, Some(*code)))
        };
        Topic {
            caused_by: topic.caused_by.filter(|code| !is_known(code)),
            ..topic
        }
    }

    /// One bad link gives several codes of the same severity.
    fn count_like(&self, topic: Topic) -> u64 {
        let like = (self.parts.iter())
            .filter(|part| (part.topic.kind, part.topic.variant) == (topic.kind, topic.variant));
        like.fold(0, |sum, part| sum.saturating_add(part.count))
    }

    pub(super) fn response(&self) -> Response {
        let responses = self.parts.iter().map(|part| part.response);
        responses.max().unwrap_or(Response::Ignore)
    }

    /// The place of the first part that drains or, if none does, of the first of the gravest.
    fn cause_index(&self) -> Option<usize> {
        let enough = self.response().min(Response::Reset);
        self.parts.iter().position(|part| part.response >= enough)
    }

    pub(super) fn cause(&self) -> Option<Topic> {
        Some(self.parts[self.cause_index()?].topic)
    }

    /// The blame is the cause's; the response, with its hint, is the gravest part's.
    pub(super) fn rate<'a>(&self, settings: &'a Settings) -> Option<Rating<'a>> {
        let response = self.response();
        let gravest = self.parts.iter().find(|part| part.response == response)?;
        let mut rating = gravest.topic.rate(settings);
        rating.response = response;
        rating.blame = self.cause()?.origin().rate(settings).blame;
        // A standard test covers every part but the links, which rank highest.
        let grave = (self.parts.iter()).filter(|part| part.response >= Response::Test);
        rating.part = grave
            .filter_map(|part| part.topic.rate(settings).part)
            .max();
        Some(rating)
    }

    /// Whether it would drain nothing without the site's own responses.
    pub(super) fn rests_on_overrides(&self) -> bool {
        let built_in = Settings::default();
        !self
            .parts
            .iter()
            .any(|part| part.topic.rate(&built_in).response.drains())
    }

    /// `Xid 79: fell off the bus; then Xid 45 x61`.
    pub(super) fn summary(&self, settings: &Settings) -> String {
        let Some(index) = self.cause_index() else {
            return String::new();
        };
        let cause = &self.parts[index];
        let mut summary = cause.tell(true, settings);
        for (word, parts) in [
            ("then", &self.parts[index + 1..]),
            ("preceded by", &self.parts[..index]),
        ] {
            if !parts.is_empty() {
                let told = parts
                    .iter()
                    .map(|part| part.tell(part.response > cause.response, settings));
                summary += &format!("; {word} {}", told.collect::<Vec<_>>().join(", "));
            }
        }
        summary
    }
}

/// A response from a newer release is left out of the story. Its fault is stored by itself.
impl From<IncidentRecord> for Incident {
    fn from(record: IncidentRecord) -> Self {
        let part = |part: IncidentPartRecord| {
            let topic = Topic {
                kind: part.topic.kind.parse().ok()?,
                code: part.topic.code,
                variant: part.topic.variant.and_then(|variant| variant.parse().ok()),
                caused_by: part.topic.caused_by,
            };
            Some(Part {
                topic,
                response: part.response.parse().ok()?,
                relay: part.relay,
                count: part.count,
            })
        };
        Self {
            parts: record.parts.into_iter().filter_map(part).collect(),
        }
    }
}

impl From<Incident> for IncidentRecord {
    fn from(incident: Incident) -> Self {
        let part = |Part {
                        topic,
                        response,
                        relay,
                        count,
                    }| IncidentPartRecord {
            topic: TopicRecord {
                kind: topic.kind.to_string(),
                code: topic.code,
                variant: topic.variant.map(|variant| variant.to_string()),
                caused_by: topic.caused_by,
            },
            response: response.to_string(),
            relay,
            count,
        };
        Self {
            parts: incident.parts.into_iter().map(part).collect(),
        }
    }
}
