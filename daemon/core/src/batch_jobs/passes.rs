//! When each card last passed, and whether it needs a test after a job.

use std::{collections::BTreeMap, time::Duration};

use jiff::Timestamp;

use crate::{
    catalogue::Test,
    finding::Outcome,
    run::{RunRequest, TestResult},
    schedule::Entries,
    stored::PassesRecord,
    time::later,
};

/// In one `min-gap`, so that a crashing job array cannot hold the node.
const TESTS_PER_GAP: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Need {
    /// Its last pass is too long ago.
    Routine,
    /// Its job failed, or something has cast doubt on it.
    Doubt,
}

/// By UUID.
#[derive(Debug, Clone, Default)]
pub(crate) struct Passes(BTreeMap<String, PassesRecord>);

impl Passes {
    /// Takes in one card's `results` of a run. Returns whether the card passed.
    pub(crate) fn note_run(
        &mut self,
        uuid: &str,
        (request, began): (&RunRequest, Timestamp),
        results: &[&TestResult],
        entries: &Entries,
    ) -> bool {
        // A toolkit or NCCL that fails, and opens no fault, says nothing against the card.
        let is_of_the_card =
            |test: Test| !test.entry().probes_software && !test.entry().needs_whole_node;
        let spoils = |result: &&TestResult| {
            result.interrupted
                || result.advice.is_some()
                || result.is_blind_spot()
                || (result.outcome == Outcome::Fail && is_of_the_card(result.name))
        };
        if results.iter().any(spoils) || !results.iter().any(|result| result.ran()) {
            return false;
        }
        let card = self.0.entry(uuid.to_owned()).or_default();
        let passed = results
            .iter()
            .filter(|result| result.ran() && result.outcome != Outcome::Fail);
        card.tests
            .extend(passed.map(|result| (result.name.to_string(), began)));
        for (name, entry) in entries.iter().filter(|(_, entry)| entry.after_job) {
            if entry.tests.iter().all(|&what| request.covers(what)) {
                card.entries.insert(name.clone(), began);
                card.is_doubted = false;
            }
        }
        true
    }

    /// When the card last passed `test`, or any.
    pub(crate) fn last(&self, uuid: &str, test: Option<Test>) -> Option<Timestamp> {
        let tests = &self.0.get(uuid)?.tests;
        match test {
            Some(test) => tests.get(test.word()).copied(),
            None => tests.values().max().copied(),
        }
    }

    pub(crate) fn doubt(&mut self, uuid: &str) {
        self.0.entry(uuid.to_owned()).or_default().is_doubted = true;
    }

    /// Why the card needs the tests of the schedule entry `name` after a job, if it does.
    pub(crate) fn need(
        &self,
        uuid: &str,
        (name, gap): (&str, Duration),
        has_failed: bool,
        now: Timestamp,
    ) -> Option<Need> {
        let card = self.0.get(uuid);
        if has_failed || card.is_some_and(|card| card.is_doubted) {
            return Some(Need::Doubt);
        }
        let passed = card.and_then(|card| card.entries.get(name));
        (!passed.is_some_and(|&time| is_within(time, gap, now))).then_some(Need::Routine)
    }

    /// Routine tests are limited too, since they repeat for as long as none passes.
    pub(crate) fn has_room(&self, uuid: &str, need: Need, gap: Duration, now: Timestamp) -> bool {
        let Some(card) = self.0.get(uuid) else {
            return true;
        };
        let routine = card.routine_tests.iter().filter(|_| need == Need::Routine);
        let counted = routine.chain(&card.doubt_tests);
        counted.filter(|&&time| is_within(time, gap, now)).count() < TESTS_PER_GAP
    }

    pub(crate) fn note_start(&mut self, uuid: &str, need: Need, now: Timestamp) {
        let card = self.0.entry(uuid.to_owned()).or_default();
        let starts = match need {
            Need::Routine => &mut card.routine_tests,
            Need::Doubt => &mut card.doubt_tests,
        };
        starts.insert(0, now);
        starts.truncate(TESTS_PER_GAP);
    }

    pub(crate) fn retire(&mut self, uuid: &str) {
        self.0.remove(uuid);
    }

    pub(crate) fn from_record(record: BTreeMap<String, PassesRecord>) -> Self {
        Self(record)
    }

    pub(crate) fn to_record(&self) -> BTreeMap<String, PassesRecord> {
        self.0.clone()
    }
}

/// A time in the future, as after the clock was set back, is not recent.
fn is_within(time: Timestamp, gap: Duration, now: Timestamp) -> bool {
    (time..later(time, gap)).contains(&now)
}
