//! What the ranks of an NCCL test report, and which of them is to blame.

mod blame;
mod judge;
mod report;
#[cfg(test)]
mod tests;

pub use blame::Ranks;
pub use judge::{NodeRun, judge};
pub use report::{Collective, RankReport, Timing, Workload, Wrong};

/// The partner of `rank` in one of `ranks` turns, in which every two meet once. A rank with no
/// partner gets itself.
pub fn partner_in(turn: usize, rank: usize, ranks: usize) -> usize {
    (turn + ranks - rank) % ranks
}
