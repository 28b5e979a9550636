//! Whether to drain the node in its scheduler, to undrain it, or to leave it alone.

use std::time::Duration;

use jiff::Timestamp;

use super::{Kind, PREFIX, Standing, View};
use crate::{report::Verdict, text::shorten};

/// Who keeps the node out of service in the scheduler.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hold {
    Nobody,
    Ours,
    /// Someone has undone our drain in part, and left something of ours behind.
    Remnant,
    /// Slurm did, at this time, because one of the node's prologs failed.
    PrologError(Timestamp),
    /// An admin, another tool or the scheduler itself.
    Theirs,
}

/// The node as a scheduler describes it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct NodeState {
    /// In the scheduler's own words.
    pub words: String,
    pub reason: Option<String>,
    pub hold: Hold,
    /// Nothing starts here until someone says so.
    pub closed: bool,
    /// No job runs here.
    pub empty: bool,
}

impl NodeState {
    pub fn view(&self, kind: Kind) -> View {
        View {
            kind,
            state: Some(self.words.clone()),
            reason: self.reason.clone(),
            drained_and_empty: self.closed && self.empty,
            trouble: None,
            warning: None,
        }
    }
}

/// When gpunode's Slurm prolog last refused a job, which makes Slurm drain the node.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Refusal(pub Timestamp);

impl Refusal {
    /// Allows for a busy controller, and for its clock differing from the node's.
    const LEEWAY: Duration = Duration::from_secs(60);
    /// By now Slurm has acted on the refusal, if it is going to.
    const SETTLED: Duration = Duration::from_secs(10);

    fn caused(self, hold: Hold) -> bool {
        matches!(hold, Hold::PrologError(at) if at.duration_since(self.0).unsigned_abs() <= Self::LEEWAY)
    }

    /// Whether any later "Prolog error" must be another prolog's.
    pub fn is_spent(self, hold: Hold, now: Timestamp) -> bool {
        !self.caused(hold) && now.duration_since(self.0).unsigned_abs() > Self::SETTLED
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Action {
    Drain(String),
    Undrain,
}

/// What brings the scheduler into line with `standing`, if anything has to and may.
pub fn decide(
    kind: Kind,
    standing: &Standing,
    node: &NodeState,
    refusal: Option<Refusal>,
) -> Option<Action> {
    let ours = matches!(node.hold, Hold::Ours | Hold::Remnant)
        || refusal.is_some_and(|refusal| refusal.caused(node.hold));
    match standing.verdict {
        Verdict::Unknown => None,
        Verdict::Healthy | Verdict::Degraded => ours.then_some(Action::Undrain),
        Verdict::Drained => {
            let reason = fit(kind, &standing.line());
            let in_place = node.hold == Hold::Ours && node.reason.as_ref() == Some(&reason);
            ((ours || node.hold == Hold::Nobody) && !in_place).then_some(Action::Drain(reason))
        }
    }
}

/// `reason` as the scheduler will give it back. They strip or mangle double quotes.
fn fit(kind: Kind, reason: &str) -> String {
    let reason = reason.trim_end().replace('"', "'");
    match kind {
        Kind::Pbs => shorten(&reason, 80),
        _ => reason,
    }
}

pub(super) fn is_ours(reason: Option<&str>) -> bool {
    reason.is_some_and(|reason| reason.starts_with(PREFIX))
}
