//! The epilogs that wait for a test.

use std::time::Duration;

use crate::{ledger::Card, time::Moment};

/// The longest that an epilog holds a finished job's GPUs back.
pub const EPILOG_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone)]
pub(crate) struct Epilog {
    pub ticket: String,
    pub gpus: Vec<Card>,
    /// The uptime at which the daemon heard of it.
    pub since: Duration,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Epilogs(Vec<Epilog>);

impl Epilogs {
    pub(crate) fn add(&mut self, epilog: Epilog) {
        self.0.push(epilog);
    }

    pub(crate) fn all(&self) -> &[Epilog] {
        &self.0
    }

    /// Ends the wait of those that are past their deadline or not `held`, and gives their tickets.
    pub(crate) fn release(&mut self, held: &[String], now: Moment) -> Vec<String> {
        let is_over = |epilog: &mut Epilog| {
            !held.contains(&epilog.ticket) || now.uptime >= epilog.since + EPILOG_DEADLINE
        };
        self.0
            .extract_if(.., is_over)
            .map(|epilog| epilog.ticket)
            .collect()
    }
}
