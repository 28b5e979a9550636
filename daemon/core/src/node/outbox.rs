//! The effects of one step.

use jiff::Timestamp;

use super::messages::Effect;
use crate::{
    finding::Subject,
    history::{Entry, Kind},
    text::one_line,
};

#[derive(Debug, Clone, Default)]
pub(super) struct Outbox(Vec<Effect>);

impl Outbox {
    pub(super) fn push(&mut self, effect: Effect) {
        self.0.push(effect);
    }

    pub(super) fn extend(&mut self, effects: impl IntoIterator<Item = Effect>) {
        self.0.extend(effects);
    }

    /// Adds a line to the history. [`Self::take`] adds its time and serial number.
    pub(super) fn record(&mut self, kind: Kind, subject: Subject, message: &str) {
        self.push(Effect::Record(Entry {
            id: 0,
            time: Timestamp::default(),
            kind: kind.to_string(),
            subject,
            serial: None,
            message: one_line(message),
        }));
    }

    pub(super) fn take(
        &mut self,
        now: Timestamp,
        serial_of: impl Fn(&str) -> Option<String>,
    ) -> Vec<Effect> {
        for effect in &mut self.0 {
            if let Effect::Record(entry) = effect {
                entry.time = now;
                entry.serial = entry.subject.gpu.as_deref().and_then(&serial_of);
            }
        }
        std::mem::take(&mut self.0)
    }
}
