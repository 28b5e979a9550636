//! The list of faults.

use jiff::{SignedDuration, Timestamp};

use super::{
    causes::{self, CauseGroup},
    fault::{Fault, Source},
    settings::Settings,
};
use crate::{
    catalogue::Test,
    finding::{Blame, Check, StruckJobs, Subject},
    gpu::Gpu,
    proof::Failures,
    stored::{FaultBookRecord, OccurrenceRecord},
    time::later,
};

/// The standing faults, oldest first, and the recent ones.
#[derive(Debug, Clone, Default)]
pub(crate) struct FaultBook {
    standing: Vec<Fault>,
    recent: Vec<Occurrence>,
    /// Those that waited for an operator when their card left.
    retired: Vec<Fault>,
}

#[derive(Debug, Clone)]
struct Occurrence {
    name: String,
    subject: Subject,
    time: Timestamp,
}

/// Where and when a failure was seen.
#[derive(Clone, Copy)]
pub(crate) struct Sighting<'a> {
    /// The ids of the batch jobs that have its subject.
    pub jobs: &'a [String],
    pub source: Source,
    pub boot_id: &'a str,
    pub time: Timestamp,
    /// Every GPU has lost its links at once, as when a switch outside the node reboots.
    pub is_fabric_outage: bool,
}

impl Failures for FaultBook {
    fn has_failed(&self, gpu: &Gpu, test: Test) -> bool {
        self.real()
            .any(|fault| fault.test() == Some(test) && gpu.is(&fault.subject))
    }
}

impl FaultBook {
    pub(crate) fn all(&self) -> &[Fault] {
        &self.standing
    }

    /// The standing faults, less the drills.
    pub(crate) fn real(&self) -> impl Iterator<Item = &Fault> {
        self.standing
            .iter()
            .filter(|fault| fault.source != Source::Drill)
    }

    /// One for each cause.
    pub(crate) fn cause_groups(&self) -> Vec<CauseGroup<'_>> {
        causes::cause_groups(&self.standing)
    }

    pub(crate) fn has_from(&self, source: Source) -> bool {
        self.standing.iter().any(|fault| fault.source == source)
    }

    /// Opens the fault that the failed `check` stands for, and returns it; or else brings it up to date.
    pub(crate) fn raise(
        &mut self,
        check: &Check,
        seen: Sighting<'_>,
        settings: &Settings,
    ) -> Option<&Fault> {
        let advice = check.advice.as_ref()?;
        let known = self.standing.iter().position(|fault| fault.is_about(check));
        let index = known.unwrap_or_else(|| {
            self.standing.push(Fault {
                name: check.name.clone(),
                subject: check.subject.clone(),
                meaning: Some(check.meaning()),
                summary: check.detail.clone(),
                advice: advice.clone(),
                source: seen.source,
                since: seen.time,
                boot_id: seen.boot_id.to_owned(),
                times: 0,
                chronic: false,
                jobs: StruckJobs {
                    jobs: seen.jobs.to_vec(),
                    more_jobs: 0,
                },
                foreign: None,
            });
            self.standing.len() - 1
        });
        let fault = &mut self.standing[index];
        let came_back = match seen.source {
            Source::Test => advice.blame == Blame::Hardware,
            Source::KernelLog => fault.boot_id != seen.boot_id,
            Source::Check | Source::Drill | Source::Store | Source::HostDown => false,
        };
        fault.update(check, advice);
        seen.boot_id.clone_into(&mut fault.boot_id);
        if fault.repeats_matter() && !seen.is_fabric_outage && (known.is_none() || came_back) {
            let window = settings.repeat_window.0;
            self.recent
                .retain(|past| later(past.time, window) > seen.time);
            self.recent.push(Occurrence {
                name: check.name.clone(),
                subject: check.subject.clone(),
                time: seen.time,
            });
            let is_same =
                |past: &&Occurrence| past.name == check.name && past.subject.is(&check.subject);
            fault.times = self.recent.iter().filter(is_same).count();
            fault.chronic |= fault.times >= settings.repeat_limit;
        }
        known.is_none().then_some(fault)
    }

    /// Takes newer words for a fault, if it stands. It does not count as having come back.
    pub(crate) fn amend(&mut self, check: &Check) {
        let fault = self.standing.iter_mut().find(|fault| fault.is_about(check));
        if let (Some(fault), Some(advice)) = (fault, &check.advice) {
            fault.update(check, advice);
        }
    }

    /// As `amend`, for a fault that was opened before its cause was known: any way out will do.
    pub(crate) fn restate(&mut self, check: &Check) {
        let fault = self.standing.iter_mut().find(|fault| fault.is_about(check));
        if let (Some(fault), Some(advice)) = (fault, &check.advice) {
            fault.meaning = Some(check.meaning());
            (fault.summary, fault.advice) = (check.detail.clone(), advice.clone());
        }
    }

    /// Returns the fault that `is_it`, if it had named no jobs and now does.
    pub(crate) fn name_jobs(
        &mut self,
        is_it: impl Fn(&Fault) -> bool,
        jobs: Vec<String>,
        more_jobs: u32,
    ) -> Option<&Fault> {
        let fault = self.standing.iter_mut().find(|fault| is_it(fault))?;
        let is_news = fault.jobs.jobs.is_empty() && !jobs.is_empty();
        fault.jobs = StruckJobs { jobs, more_jobs };
        is_news.then_some(fault)
    }

    /// Ends the faults that `ends` picks, and returns them.
    pub(crate) fn end(&mut self, ends: impl Fn(&Fault) -> bool) -> Vec<Fault> {
        self.standing.extract_if(.., |fault| ends(fault)).collect()
    }

    /// Ends the faults of a card that has left, and returns them.
    pub(crate) fn retire(&mut self, card: &Subject, settings: &Settings) -> Vec<Fault> {
        let ended = self.end(|fault| card.is(&fault.subject));
        let is_lasting = |fault: &&Fault| {
            fault.subject.gpu.is_some() && fault.part().is_some() && fault.latch(settings).is_some()
        };
        self.retired
            .extend(ended.iter().filter(is_lasting).cloned());
        ended
    }

    /// Opens again the retired faults whose cards are among `gpus`, and returns them.
    pub(crate) fn reopen_for(&mut self, gpus: &[Gpu]) -> Vec<Fault> {
        let is_back =
            |fault: &mut Fault| gpus.iter().any(|gpu| gpu.present && gpu.is(&fault.subject));
        let mut back = Vec::from_iter(self.retired.extract_if(.., is_back));
        back.retain(|fault| {
            !self
                .standing
                .iter()
                .any(|own| own.name == fault.name && own.subject.is(&fault.subject))
        });
        self.standing.extend(back.iter().cloned());
        self.follow_cards(gpus);
        back
    }

    pub(crate) fn follow_cards(&mut self, gpus: &[Gpu]) {
        for fault in &mut self.standing {
            crate::gpu::follow(&mut fault.subject, gpus);
        }
    }

    /// Keeps the real time since each occurrence when the wall clock jumps by `step`.
    pub(crate) fn clock_stepped(&mut self, step: SignedDuration) {
        for past in &mut self.recent {
            past.time = past.time.checked_add(step).unwrap_or(past.time);
        }
    }

    pub(crate) fn from_record(record: FaultBookRecord) -> Self {
        let occurrence = |OccurrenceRecord {
                              name,
                              subject,
                              time,
                          }| Occurrence {
            name,
            subject,
            time,
        };
        Self {
            standing: record.standing.into_iter().map(Fault::from).collect(),
            retired: record.retired.into_iter().map(Fault::from).collect(),
            recent: record.recent.into_iter().map(occurrence).collect(),
        }
    }

    pub(crate) fn to_record(&self) -> FaultBookRecord {
        let occurrence = |Occurrence {
                              name,
                              subject,
                              time,
                          }| OccurrenceRecord {
            name,
            subject,
            time,
        };
        FaultBookRecord {
            standing: self.standing.iter().map(Into::into).collect(),
            retired: self.retired.iter().map(Into::into).collect(),
            recent: self.recent.iter().cloned().map(occurrence).collect(),
        }
    }
}
