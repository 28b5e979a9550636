//! When the daemon was watching, so that a trace can say when it was not.

use std::time::Duration;

use jiff::Timestamp;

use crate::{ledger::Span, time::later};

/// A daemon that is killed was watching for up to this long more than the ledger says.
const WRITTEN_EVERY: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, Default)]
pub(crate) struct Watching {
    /// It ends where it was last written.
    current: Option<Span>,
}

impl Watching {
    /// Gives the span to write, if that is due.
    pub(crate) fn follow(
        &mut self,
        is_watching: bool,
        has_jobs: bool,
        now: Timestamp,
    ) -> Option<Span> {
        if !is_watching {
            return self.interrupt(now);
        }
        let span = self.current.get_or_insert(Span { from: now, to: now });
        (has_jobs && now >= later(span.to, WRITTEN_EVERY)).then(|| self.until(now))?
    }

    /// The span so far.
    pub(crate) fn until(&mut self, now: Timestamp) -> Option<Span> {
        let span = self.current.as_mut()?;
        span.to = now;
        Some(*span)
    }

    fn interrupt(&mut self, now: Timestamp) -> Option<Span> {
        let span = self.until(now);
        self.current = None;
        span
    }

    pub(crate) fn since(&self) -> Option<Timestamp> {
        self.current.map(|span| span.from)
    }
}
