//! What one rank is asked to do, and what it saw.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::burn::{Halt, Mismatch};

words! {
    pub enum Collective {
        AllReduce = "all-reduce",
        AllGather = "all-gather",
        ReduceScatter = "reduce-scatter",
        AllToAll = "all-to-all",
        /// Every two ranks in turn, which shows a slow or wrong one that the others only wait for.
        SendReceive = "send-receive",
    }
}

impl Collective {
    /// The bytes that cross each rank's link for each byte of the buffer, as nccl-tests counts them.
    fn bus_factor(self, ranks: usize) -> f64 {
        let others = (ranks - 1) as f64 / ranks as f64;
        match self {
            Self::AllReduce => 2.0 * others,
            Self::AllGather | Self::ReduceScatter | Self::AllToAll => others,
            Self::SendReceive => 1.0,
        }
    }
}

/// The same on all ranks.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Workload {
    pub collectives: Vec<Collective>,
    /// They repeat until this has passed, and all run at least once.
    pub duration: Duration,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct RankReport {
    /// With its version.
    pub library: Option<String>,
    pub timings: Vec<Timing>,
    pub verified_bytes: u64,
    pub wrong: Vec<Wrong>,
    /// How often it has begun to wait for the others. All ranks wait at the same points.
    pub waits: u64,
    /// Whether it hung or crashed outside such a wait, and so could not say how it ended.
    pub vanished: bool,
    /// Why it ended early. `Unsupported` means that there is no NCCL, and `Hung` on a rank that has
    /// not vanished means that it gave up waiting, or lost a neighbour.
    pub halt: Option<Halt>,
}

/// The timed calls of one collective at one size.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Timing {
    pub collective: Collective,
    /// The other side of a `SendReceive`.
    pub partner: Option<usize>,
    /// Of the larger buffer.
    pub bytes: u64,
    pub calls: u64,
    pub seconds: f64,
}

impl Timing {
    pub fn bus_gb_per_s(&self, ranks: usize) -> f64 {
        let bytes = self.bytes as f64 * self.calls as f64;
        bytes * self.collective.bus_factor(ranks) / self.seconds / 1e9
    }
}

/// The wrong elements that a rank found in one collective's data from one source.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Wrong {
    pub collective: Collective,
    /// Known where the data passes through no third rank. It may be the finder itself.
    pub sender: Option<usize>,
    pub elements: u64,
    pub first: Mismatch,
}

impl RankReport {
    pub fn halted(halt: Halt) -> Self {
        Self {
            halt: Some(halt),
            ..Self::default()
        }
    }

    pub fn add_timing(&mut self, new: Timing) {
        let kind = |timing: &Timing| (timing.collective, timing.partner, timing.bytes);
        match self.timings.iter_mut().find(|old| kind(old) == kind(&new)) {
            Some(old) => {
                (old.calls, old.seconds) = (old.calls + new.calls, old.seconds + new.seconds)
            }
            None => self.timings.push(new),
        }
    }

    pub fn add_wrong(&mut self, new: Wrong) {
        let source = |wrong: &Wrong| (wrong.collective, wrong.sender);
        match self
            .wrong
            .iter_mut()
            .find(|old| source(old) == source(&new))
        {
            Some(old) => old.elements += new.elements,
            None => self.wrong.push(new),
        }
    }

    /// Of `collective` at its largest size.
    pub fn bus_gb_per_s(&self, collective: Collective, ranks: usize) -> Option<f64> {
        let timings = self
            .timings
            .iter()
            .filter(|timing| timing.collective == collective);
        Some(
            timings
                .max_by_key(|timing| timing.bytes)?
                .bus_gb_per_s(ranks),
        )
    }
}
