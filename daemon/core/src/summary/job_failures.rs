//! The nodes on which unusually many different users' jobs fail.

use std::collections::BTreeMap;

use serde::Serialize;

use super::history::NodeHistory;
use crate::ledger::JobCounts;

const FEWEST_USERS: u32 = 3;
/// The chance that a summary names any node, if all are alike.
const FALSE_ALARMS: f64 = 0.05;

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct FailingNode {
    pub node: String,
    #[serde(flatten)]
    pub counts: JobCounts,
    /// The share of a node's users who have a failed job there, on all the other nodes.
    pub usual_share: f64,
}

/// Those with the most such users first.
pub(super) fn find(nodes: &BTreeMap<String, NodeHistory>) -> Vec<FailingNode> {
    let counted = Vec::from_iter(
        nodes
            .iter()
            .filter_map(|(node, history)| Some((node, history.jobs()?))),
    );
    let sum = |count: fn(&JobCounts) -> u32| {
        counted
            .iter()
            .map(|(_, counts)| f64::from(count(counts)))
            .sum::<f64>()
    };
    let (users, unlucky) = (
        sum(|counts| counts.users),
        sum(|counts| counts.users_with_failed_jobs),
    );
    let judge = |&(node, counts): &(&String, JobCounts)| {
        // One more of each kind keeps the share of a small fleet away from 0 and 1.
        let usual_share = (unlucky - f64::from(counts.users_with_failed_jobs) + 1.0)
            / (users - f64::from(counts.users) + 2.0);
        let is_unusual = counted.len() > 1
            && counts.users_with_failed_jobs >= FEWEST_USERS
            && chance_of_so_many(counts, usual_share) < FALSE_ALARMS / counted.len() as f64;
        is_unusual.then(|| FailingNode {
            node: node.clone(),
            counts,
            usual_share,
        })
    };
    let mut failing = Vec::from_iter(counted.iter().filter_map(judge));
    failing.sort_by_key(|node| std::cmp::Reverse(node.counts.users_with_failed_jobs));
    failing
}

/// Chernoff's bound on the binomial tail, which errs toward naming no node.
fn chance_of_so_many(counts: JobCounts, usual: f64) -> f64 {
    let users = f64::from(counts.users);
    let share = (f64::from(counts.users_with_failed_jobs) / users).min(1.0);
    let part = |seen: f64, expected: f64| {
        if seen > 0.0 {
            seen * (seen / expected).ln()
        } else {
            0.0
        }
    };
    match share > usual {
        true => (-users * (part(share, usual) + part(1.0 - share, 1.0 - usual))).exp(),
        false => 1.0,
    }
}
