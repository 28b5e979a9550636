//! What each occasion makes a node owe, under the site's config.

use std::time::Duration;

use jiff::Timestamp;

use super::{cause::Cause, debt::Debt};
use crate::{
    catalogue::{Part, Profile, Selection, Stage, Test},
    config::Config,
    faults::{Fault, Source},
    finding::Subject,
    proof::Proof,
    schedule::{ScheduleEntry, Timetable},
    stored::UnderwayRecord,
    time::Period,
};

#[derive(Clone, Copy)]
pub(crate) struct Terms<'a> {
    pub config: &'a Config,
    pub timetable: &'a Timetable,
    pub now: Timestamp,
}

impl<'a> Terms<'a> {
    pub(crate) fn boot(self) -> Vec<Debt> {
        self.entries(|entry| entry.at_boot, Cause::Boot, true)
    }

    /// For a change of software.
    pub(crate) fn change(self, jobs_wait: bool) -> Vec<Debt> {
        self.entries(|entry| entry.after_change, Cause::Change, jobs_wait)
    }

    pub(crate) fn after_fault(self) -> Vec<Debt> {
        self.entries(|entry| entry.after_fault, Cause::AfterFault, false)
    }

    /// `is_doubted` says of each entry, by its name and its `min-gap`, whether the card owes it for
    /// a doubt, owes it as a routine, or owes nothing.
    pub(crate) fn after_job(
        self,
        card: &Subject,
        is_doubted: impl Fn(&'a str, Duration) -> Option<bool>,
    ) -> Vec<Debt> {
        let debt = |(name, entry): (&'a String, &ScheduleEntry)| {
            let cause = match is_doubted(name, entry.gap())? {
                true => Cause::AfterBadJob(name.clone()),
                false => Cause::AfterJob(name.clone()),
            };
            Some(Debt::new(card.clone(), cause, entry.proof(), self.now))
        };
        self.active_entries()
            .filter(|(_, entry)| entry.after_job)
            .filter_map(debt)
            .collect()
    }

    /// `failed` is the test that failed for the user. It has to fit into an epilog.
    pub(crate) fn suspected(self, card: Subject, failed: Option<Test>) -> Debt {
        const BOTH_TESTS: Period = Period::seconds(3);
        let quick = Selection::Profile(Profile::Quick);
        let is_more = |&test: &Test| {
            !quick.includes(test)
                && test.needs_gpu()
                && test.entry().stage != Stage::Clocks
                && !self.config.tests.own.lacks(test)
        };
        let failed = failed.filter(is_more);
        let proof = match failed {
            None => Proof::profile(Profile::Quick),
            Some(test) => Proof {
                beside_siblings: test.is_own(),
                ..Proof::new(vec![quick, Selection::Test(test)], Some(BOTH_TESTS))
            },
        };
        Debt::new(
            card,
            Cause::Suspected(failed.map(|test| test.to_string())),
            proof,
            self.now,
        )
    }

    /// For a return to service, which takes what a boot does.
    pub(crate) fn service(self, subject: Subject, cause: Cause) -> Debt {
        Debt::new(subject, cause, self.service_proof(), self.now).holding_jobs(true)
    }

    /// Jobs do not wait for it, since users' bugs can be all that lies behind the doubt.
    pub(crate) fn doubt(self, subject: Subject, part: Option<Part>) -> Debt {
        let proof = Proof::profile(Profile::Standard).exercising(part);
        Debt::new(subject, Cause::Doubt, proof, self.now)
    }

    /// For a fault that ended because its check passed on an idle GPU.
    pub(crate) fn repair(self, fault: &Fault) -> Option<Debt> {
        let proof = self.service_proof().exercising(Some(fault.part()?));
        let cause = Cause::Repair(fault.name().into());
        Some(Debt::new(fault.subject().clone(), cause, proof, self.now).holding_jobs(true))
    }

    /// For a fault that an operator ended. Their word replaces the reboot and the comparison.
    pub(crate) fn cleared(self, fault: &Fault) -> Option<Debt> {
        let part = fault
            .part()
            .or((fault.source() == Source::HostDown).then_some(Part::Gpu))?;
        let proof = fault.retest().map_or_else(
            || self.service_proof(),
            |retest| Proof {
                after_boot: None,
                beside_siblings: false,
                ..retest
            },
        );
        let proof = proof.without(|what| self.is_gone(what));
        let cause = Cause::Cleared(fault.name().into());
        let debt = Debt::new(
            fault.subject().clone(),
            cause,
            proof.exercising(Some(part)),
            self.now,
        );
        Some(debt.holding_jobs(true))
    }

    /// The rerun of the run under which the host went down.
    pub(crate) fn host_down(self, run: &UnderwayRecord) -> Vec<Debt> {
        let tests = Vec::from_iter(run.tests.iter().filter_map(|test| test.parse().ok()));
        let proof = match self.config.jobs.get(&run.name) {
            _ if !tests.is_empty() => Proof::new(tests, run.duration.map(Period)),
            Some(entry) => entry.proof(),
            None => Proof::profile(Profile::Standard),
        };
        let subjects = match &run.gpus[..] {
            [_, ..] if proof.needs_gpu() => &run.gpus[..],
            _ => &[Subject::NODE],
        };
        let debt = |subject: &Subject| {
            Debt::new(
                subject.clone(),
                Cause::HostDown(run.name.clone()),
                proof.clone(),
                run.since,
            )
        };
        subjects
            .iter()
            .map(|subject| debt(subject).holding_jobs(true))
            .collect()
    }

    /// The pass that would end `fault`, if one would.
    pub(crate) fn retest(self, fault: &Fault) -> Option<Proof> {
        let is_possible = |proof: &Proof| !proof.tests.iter().any(|&what| self.is_gone(what));
        fault
            .retest()
            .filter(|proof| fault.latch(&self.config.faults).is_none() && is_possible(proof))
    }

    /// What `debt` has to prove under this config; `None` if its schedule entry no longer asks for it.
    pub(crate) fn revised(self, debt: &Debt) -> Option<Proof> {
        let (name, asks): (_, fn(&ScheduleEntry) -> bool) = match debt.cause() {
            Cause::Boot(name) => (name, |entry| entry.at_boot),
            Cause::Change(name) => (name, |entry| entry.after_change),
            Cause::AfterFault(name) => (name, |entry| entry.after_fault),
            Cause::AfterJob(name) | Cause::AfterBadJob(name) => (name, |entry| entry.after_job),
            _ => return Some(debt.proof().clone().without(|what| self.is_gone(what))),
        };
        self.active_entries()
            .find(|(own, entry)| *own == name && asks(entry))
            .map(|(_, entry)| entry.proof())
    }

    fn is_gone(self, what: Selection) -> bool {
        matches!(what, Selection::Test(test) if self.config.tests.own.lacks(test))
    }

    fn service_proof(self) -> Proof {
        let at_boot = Vec::from_iter(
            self.active_entries()
                .map(|(_, entry)| entry)
                .filter(|entry| entry.at_boot),
        );
        let mut tests = Vec::from_iter(at_boot.iter().flat_map(|entry| entry.proof().tests));
        tests.retain(|what| what.needs_gpu());
        tests.sort();
        tests.dedup();
        let longest = at_boot.iter().filter_map(|entry| entry.duration).max();
        match tests.is_empty() {
            true => Proof::profile(Profile::Quick),
            false => Proof::new(tests, longest),
        }
    }

    fn active_entries(self) -> impl Iterator<Item = (&'a String, &'a ScheduleEntry)> {
        let entries = self.config.jobs.iter();
        entries.filter(move |(name, entry)| entry.enabled && !self.timetable.is_off(name))
    }

    fn entries(
        self,
        asks: fn(&ScheduleEntry) -> bool,
        cause: fn(String) -> Cause,
        jobs_wait: bool,
    ) -> Vec<Debt> {
        let debt = |(name, entry): (&String, &ScheduleEntry)| {
            Debt::new(Subject::NODE, cause(name.clone()), entry.proof(), self.now)
                .holding_jobs(jobs_wait)
        };
        self.active_entries()
            .filter(|(_, entry)| asks(entry))
            .map(debt)
            .collect()
    }
}
