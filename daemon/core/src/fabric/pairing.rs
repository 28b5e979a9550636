//! Who meets whom on one rail in the next round.
//!
//! At first nobody has passed, and neighbours meet. After that each port in doubt meets a good
//! one. There are nearly always enough of those, so the rounds do not grow with the cluster.

use std::collections::BTreeSet;

use super::{members::Member, trials::Evidence};

const MOST_ROUNDS: u32 = 6;
/// So few ports have no usual rate until all have met, which takes three rounds.
const FEW_PORTS: usize = 4;
/// If no pair has worked by then, the fault is the rail's.
const ROUNDS_WITHOUT_A_PASS: u32 = 3;
/// Wrong data that does not come back is sought for this long.
const ROUNDS_AFTER_WRONG_DATA: u32 = 4;
/// Others' traffic can slow a pair twice, and a third trial waits for no timeout.
const STRIKES_FOR_SLOW: usize = 3;

/// `round` counts from 1. No pairs means that the rail is done.
pub(super) fn pairs(ports: &[Member], evidence: &Evidence<'_>, round: u32) -> Vec<[Member; 2]> {
    if round > MOST_ROUNDS || round > ROUNDS_WITHOUT_A_PASS && evidence.usual_gbps.is_none() {
        return Vec::new();
    }
    let [mut doubted, mut spotless, mut cleared] = [const { BTreeSet::new() }; 3];
    for &port in ports {
        let has_yet_to_meet = |&other: &Member| {
            other != port && !evidence.have_met(port, other) && !evidence.is_blamed(other)
        };
        let is_blamed = evidence.is_blamed(port);
        let has_more_to_meet =
            ports.len() <= FEW_PORTS && !is_blamed && ports.iter().any(has_yet_to_meet);
        if is_in_doubt(port, evidence, round) || has_more_to_meet {
            doubted.insert(port);
        } else if (evidence.trials_of(port).iter()).all(|trial| evidence.is_good(trial)) {
            spotless.insert(port);
        } else if !is_blamed {
            cleared.insert(port);
        }
    }
    let mut pairs = Vec::new();
    while let Some(port) = doubted.pop_first() {
        let mut choices = [&mut spotless, &mut cleared, &mut doubted].into_iter();
        let partner = choices.find_map(|free| take_nearest_stranger(free, port, evidence));
        pairs.extend(partner.map(|partner| [port, partner]));
    }
    pairs
}

fn is_in_doubt(port: Member, evidence: &Evidence<'_>, round: u32) -> bool {
    if evidence.is_blamed(port) {
        let strikes = evidence.strikes(port);
        strikes.len() < STRIKES_FOR_SLOW
            && strikes.iter().all(|trial| trial.reading.gbps().is_some())
    } else if evidence.has_passed(port) {
        let mut trials = evidence.trials_of(port).iter();
        round <= ROUNDS_AFTER_WRONG_DATA
            && trials.any(|trial| trial.is_wrong() && evidence.is_unexplained(trial))
    } else {
        true
    }
}

/// A near partner keeps the switches in between out of the question.
fn take_nearest_stranger(
    free: &mut BTreeSet<Member>,
    port: Member,
    evidence: &Evidence<'_>,
) -> Option<Member> {
    let is_stranger = |other: &&Member| !evidence.have_met(port, **other);
    let below = free.range(..port).rev().find(is_stranger);
    let above = free.range(port..).find(is_stranger);
    let nearest = *below
        .into_iter()
        .chain(above)
        .min_by_key(|other| other.abs_diff(port))?;
    free.take(&nearest)
}
