//! The two runs that may be under way, on different GPUs.

use std::ops::{Index, IndexMut};

use super::{queue::RunQueue, run::Run};
use crate::{
    catalogue::{Selection, Stage},
    owed::Debt,
    stored::UnderwayRecord,
};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Lane {
    Main,
    /// For the short tests that an epilog waits for. They cannot wait for a burn-in on other GPUs
    /// to end, and if they stopped it, it would never finish on a busy node.
    AfterJob,
}

impl Lane {
    pub const ALL: [Self; 2] = [Self::Main, Self::AfterJob];

    pub(crate) fn of(debt: &Debt) -> Self {
        let needs_more = |what: &Selection| matches!(what, Selection::Test(test) if test.entry().stage != Stage::EachGpu);
        let is_long_doubt =
            debt.cause().entry().is_none() && debt.proof().tests.iter().any(needs_more);
        // No epilog can wait for the node's other jobs to end.
        match debt.cause().follows_a_job() && !is_long_doubt && !debt.proof().needs_whole_node() {
            true => Self::AfterJob,
            false => Self::Main,
        }
    }
}

#[derive(Debug, Clone)]
pub(crate) struct Lanes([RunQueue; 2]);

impl Lanes {
    pub(crate) fn new(seed: u64) -> Self {
        Self([seed, !seed].map(RunQueue::new))
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Run> {
        self.0.iter().filter_map(RunQueue::running)
    }

    /// If the host goes down, the GPUs of both lanes get the main lane's run again.
    pub(crate) fn to_record(&self, boot_id: &str) -> Option<UnderwayRecord> {
        let records = self.0.iter().filter_map(|queue| queue.to_record(boot_id));
        records.reduce(|mut main, other| {
            main.gpus.extend(other.gpus);
            main
        })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.running().next().is_none()
    }

    /// The runs whose tests are not over.
    pub(crate) fn active(&self) -> impl Iterator<Item = &Run> {
        self.0.iter().flat_map(RunQueue::active)
    }

    pub(crate) fn unfinished(&self) -> impl Iterator<Item = &Run> {
        self.0.iter().flat_map(RunQueue::unfinished)
    }
}

impl Index<Lane> for Lanes {
    type Output = RunQueue;

    fn index(&self, lane: Lane) -> &RunQueue {
        &self.0[lane as usize]
    }
}

impl IndexMut<Lane> for Lanes {
    fn index_mut(&mut self, lane: Lane) -> &mut RunQueue {
        &mut self.0[lane as usize]
    }
}
