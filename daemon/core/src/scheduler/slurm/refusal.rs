//! Slurm answers a prolog's refusal with a drain of its own, which says nothing of whose prolog it was.

use std::time::Duration;

use jiff::Timestamp;

use super::Reason;
use crate::scheduler::Hold;

/// When gpunode's prolog last refused a job.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal(pub Timestamp);

impl Refusal {
    /// Allows for a busy controller, and for its clock differing from the node's.
    const LEEWAY: Duration = Duration::from_secs(60);
    /// By now Slurm has acted on the refusal, if it is going to.
    const SETTLED: Duration = Duration::from_secs(10);

    pub(super) fn explains(self, reason: &Reason) -> bool {
        let is_near = |at: Timestamp| at.duration_since(self.0).unsigned_abs() <= Self::LEEWAY;
        reason.text == "Prolog error" && reason.at.is_some_and(is_near)
    }

    /// Whether any later drain must have another cause, so that the refusal is to be forgotten.
    pub fn is_spent(self, hold: Hold, now: Timestamp) -> bool {
        hold != Hold::Refusal && now.duration_since(self.0).unsigned_abs() > Self::SETTLED
    }
}
