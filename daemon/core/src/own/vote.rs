//! Decides where the program runs next, and what its outputs say about each GPU.
//!
//! The program runs twice on all GPUs at once. The output that most equals gave every time counts
//! as right. Each GPU that gave anything else runs it again alone, so that copies of the program
//! cannot get in each other's way. Then the majority runs it again, which shows that the program
//! has not changed meanwhile.

use std::collections::BTreeSet;

use super::{Answer, Breakage, Cutoff, Execution, Trial};

/// The runs that every GPU gets. The one after them is the rerun.
const REPEATS: usize = 2;
/// A timeout counts against a GPU only if its equals were this many times as fast.
const TIMEOUT_MARGIN: f64 = 2.0;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Decision<'a> {
    /// It is part of the majority, with this many others.
    Agrees {
        equals: usize,
    },
    /// It repeats its output, and no majority can vouch for that.
    Repeats,
    /// It left the majority, and a rerun confirmed that.
    OddOneOut {
        equals: usize,
    },
    /// It left the majority, and no rerun confirmed that.
    Unconfirmed {
        equals: usize,
    },
    /// It repeats its output, an equal repeats another, and neither has a majority.
    Disputed,
    /// Its output varies, and the equals whose outputs do not are no majority.
    Unsteady,
    /// Its output varies, as does that of every equal.
    VariesEverywhere,
    /// Each of three or more equals repeats an output of its own.
    DiffersEverywhere,
    /// The program broke, and no majority shows that it can work.
    Broken(&'a Breakage),
    /// It timed out where its equals nearly did.
    TimeoutTooTight,
    CutOff(&'a Cutoff),
}

/// A trial and its equals, as far as they have run. One that was cut off still votes.
struct Group<'a> {
    members: Vec<&'a Trial<'a>>,
}

struct Majority<'a> {
    digest: &'a str,
    members: Vec<&'a Trial<'a>>,
}

impl<'a> Group<'a> {
    fn around(trial: &Trial<'a>, all: &'a [Trial<'a>]) -> Self {
        let votes = |other: &&Trial<'a>| trial.equals(other) && !other.executions.is_empty();
        Self {
            members: all.iter().filter(votes).collect(),
        }
    }

    fn has_output(&self) -> bool {
        let mut runs = self.members.iter().flat_map(|member| &member.executions);
        runs.any(|run| run.digest().is_some())
    }

    fn steady_digests(&self) -> BTreeSet<&'a str> {
        let members = self.members.iter();
        members
            .filter_map(|member| member.steady_digest())
            .collect()
    }

    /// It needs most of the cards too, or a bad card with many MIG instances would outvote a good one.
    fn majority(&self) -> Option<Majority<'a>> {
        let cards = |trials: &[&Trial<'_>]| {
            BTreeSet::from_iter(trials.iter().map(|trial| trial.target.gpu.pci)).len()
        };
        self.steady_digests().into_iter().find_map(|digest| {
            let mut members = self.members.clone();
            members.retain(|member| member.steady_digest() == Some(digest));
            let is_most = members.len() >= 2
                && 2 * members.len() > self.members.len()
                && 2 * cards(&members) > cards(&self.members);
            is_most.then_some(Majority { digest, members })
        })
    }

    /// How many members are outside `majority`.
    fn strays(&self, majority: &Majority<'_>) -> usize {
        self.members.len() - majority.members.len()
    }

    fn decide_by(&self, majority: &Majority<'_>, trial: &Trial<'_>) -> Decision<'a> {
        let equals = majority.members.len();
        if trial.steady_digest() == Some(majority.digest) {
            return Decision::Agrees { equals: equals - 1 };
        }
        let is_wrong = |run: &Execution| run.digest() != Some(majority.digest);
        let usual = majority
            .members
            .iter()
            .flat_map(|member| &member.executions);
        let slowest = usual.map(|run| run.seconds).fold(0.0, f64::max);
        let is_near_miss = |run: &Execution| {
            run.answer == Answer::Broke(Breakage::TimedOut)
                && run.seconds < TIMEOUT_MARGIN * slowest
        };
        let mut wrong = trial.executions.iter().filter(|run| is_wrong(run));
        if wrong.all(is_near_miss) {
            return Decision::TimeoutTooTight;
        }

        let counts = |run: &Execution| is_wrong(run) && !is_near_miss(run);
        let (first, rerun) = (trial.executions).split_at(trial.executions.len().min(REPEATS));
        let has_rerun = |member: &&&Trial<'_>| member.executions.len() > REPEATS;
        let is_confirmed = first.iter().any(counts)
            && rerun.iter().any(counts)
            && majority.members.iter().filter(has_rerun).count() >= 2
            // Several GPUs that are each wrong now and then point at the program.
            && (self.strays(majority) == 1 || trial.executions.iter().all(is_wrong));
        if is_confirmed {
            Decision::OddOneOut { equals }
        } else {
            Decision::Unconfirmed { equals }
        }
    }

    fn decide_without_majority(&self, trial: &'a Trial<'a>) -> Decision<'a> {
        if let Some(breakage) = trial.breakage() {
            return Decision::Broken(breakage);
        }
        match (trial.steady_digest(), self.steady_digests().len()) {
            (None, 0) => Decision::VariesEverywhere,
            (None, _) => Decision::Unsteady,
            (Some(_), 1) => Decision::Repeats,
            (Some(_), outputs @ 3..) if outputs == self.members.len() => {
                Decision::DiffersEverywhere
            }
            (Some(_), _) => Decision::Disputed,
        }
    }
}

/// The places in `trials` of those that run the program next, all at once. None: the test is over.
pub fn next_to_run(trials: &[Trial<'_>]) -> Vec<usize> {
    let due = |runs: usize, is_wanted: &dyn Fn(&Trial<'_>, &Group<'_>) -> bool| {
        let is_due = |&place: &usize| {
            let trial = &trials[place];
            trial.cutoff.is_none()
                && trial.executions.len() == runs
                && is_wanted(trial, &Group::around(trial, trials))
        };
        Vec::from_iter((0..trials.len()).filter(is_due))
    };
    let first = due(0, &|_, _| true);
    // A program that broke on every equal would only break again, perhaps after a long wait.
    let repeat = due(1, &|_, group| group.has_output());
    let mut stray = due(REPEATS, &|trial, group| {
        let majority = group.majority();
        majority.is_some_and(|majority| trial.steady_digest() != Some(majority.digest))
    });
    stray.truncate(1);
    let control = due(REPEATS, &|_, group| {
        let majority = group.majority();
        majority.is_some_and(|majority| group.strays(&majority) > 0)
    });
    let rounds = [first, repeat, stray, control];
    let next = rounds.into_iter().find(|round| !round.is_empty());
    next.unwrap_or_default()
}

/// What the finished `trials` say about `trial`, which is one of them.
pub(super) fn decide<'a>(trial: &'a Trial<'a>, trials: &'a [Trial<'a>]) -> Decision<'a> {
    if let Some(cutoff) = &trial.cutoff {
        return Decision::CutOff(cutoff);
    }
    let group = Group::around(trial, trials);
    match group.majority() {
        Some(majority) => group.decide_by(&majority, trial),
        None => group.decide_without_majority(trial),
    }
}

#[cfg(test)]
mod tests;
