//! What is kept about batch jobs, and what it says of each.
//!
//! The ledger has the jobs, and apart from them a timeline for each card: its tests, and the signs of
//! trouble. [`trace`] joins the two by time, so the order in which they were learnt does not matter.

mod job;
mod note;
mod owner;
#[cfg(test)]
mod tests;
mod timeline;
mod trace;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use job::{Card, Ending, Job};
pub use note::{Note, Parting};
pub use owner::Owner;
pub use timeline::{Failure, Sign, Span, Tested, Weight};
pub use trace::{Conclusion, Evidence, EvidenceKind, Surroundings, Trace, trace};

use crate::time::Period;

pub const KEPT_FOR: Period = Period::days(90);
pub const JOBS_KEPT: u32 = 200_000;

/// A row of the ledger. It takes the place of an earlier form of itself.
#[derive(Debug, Clone, PartialEq)]
pub enum Entry {
    Job(Job),
    Sign(Sign),
    Tested(Tested),
    /// The daemon was watching the GPUs and the kernel log.
    Watched(Span),
}

/// The jobs that a card has served since it last passed.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Served {
    /// Its UUID.
    pub gpu: String,
    /// The test that it now fails, if it does.
    pub test: Option<String>,
    /// When it last passed that test, or else any.
    pub last_passed: Option<Timestamp>,
    /// Oldest first.
    pub jobs: Vec<JobRow>,
    /// How many still older ones are left out.
    pub left_out: u32,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct JobRow {
    pub job: String,
    pub user: Option<String>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
}

impl From<&Job> for JobRow {
    fn from(job: &Job) -> Self {
        Self {
            job: job.id.clone(),
            user: job.user_in_words(),
            start: job.start,
            end: job.end,
        }
    }
}

/// Of the jobs that ended in some period. A node on which many different users' jobs fail is
/// suspect, where one user's crashing array is not.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobCounts {
    pub jobs: u32,
    pub failed_jobs: u32,
    pub users: u32,
    pub users_with_failed_jobs: u32,
}
