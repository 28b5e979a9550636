//! Gathers records into a batch, and says when it should go out: news at once, a storm rarely.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use gpunode_core::{
    kernel_log::{Batch, Record, Topic},
    pci::PciAddress,
};

/// A batch with this many distinct records goes out whatever else holds.
const FULL: usize = 256;
/// How long a record waits for the rest of its burst while the log keeps coming.
const LINGER: Duration = Duration::from_millis(20);
const ROUND: Duration = Duration::from_secs(1);
/// After this many batches in a round, mere repeats wait for the next.
const BATCHES_PER_ROUND: u32 = 4;

pub(super) struct Outbox {
    pub batch: Batch,
    waiting_since: Option<Instant>,
    has_news: bool,
    round_began: Instant,
    sent_in_round: u32,
    seen_in_round: BTreeSet<(Topic, Option<PciAddress>)>,
}

impl Outbox {
    pub(super) fn new() -> Self {
        Self {
            batch: Batch::default(),
            waiting_since: None,
            has_news: false,
            round_began: Instant::now(),
            sent_in_round: 0,
            seen_in_round: BTreeSet::new(),
        }
    }

    pub(super) fn add(&mut self, record: Record, at: Duration) {
        self.has_news |= self.seen_in_round.insert((record.topic, record.pci));
        self.batch.add(record, at);
    }

    pub(super) fn is_full(&self) -> bool {
        self.batch.records.len() >= FULL
    }

    /// `idle` says that the log has nothing more for now.
    pub(super) fn is_due(&mut self, idle: bool) -> bool {
        let now = Instant::now();
        if now - self.round_began >= ROUND {
            self.round_began = now;
            self.sent_in_round = 0;
            self.seen_in_round.clear();
        }
        if self.batch.records.is_empty() && self.batch.lost == 0 && self.batch.overlong == 0 {
            return false;
        }
        let waited = now - *self.waiting_since.get_or_insert(now);
        (idle || waited >= LINGER) && (self.has_news || self.sent_in_round < BATCHES_PER_ROUND)
    }

    pub(super) fn take(&mut self) -> Batch {
        self.waiting_since = None;
        self.has_news = false;
        self.sent_in_round += 1;
        std::mem::take(&mut self.batch)
    }
}
