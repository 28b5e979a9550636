//! The jobs that are on the node.

use std::time::Duration;

use crate::{
    finding::Subject,
    gpu::{Gpu, Settings},
    ledger::{Card, Ending, Job, Note},
    scheduler::Claims,
    stored::RunningJobRecord,
    time::Moment,
};

/// A claim and the hook's note of the same moment reach the daemon one after the other.
const CLAIM_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, Clone)]
struct Running {
    record: RunningJobRecord,
    /// Since when its claim has been missing.
    unclaimed: Option<Moment>,
}

/// A job that has ended, until a survey has shown what it left.
#[derive(Debug, Clone)]
pub(crate) struct Ended {
    pub job: Job,
    /// Of each of its GPUs when it started.
    pub settings: Vec<Settings>,
    /// The uptime at which the daemon heard of its end.
    pub heard: Duration,
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Roster {
    running: Vec<Running>,
    ended: Vec<Ended>,
}

impl Roster {
    /// Returns the jobs that the note starts or ends.
    pub(crate) fn take_note(
        &mut self,
        note: Note,
        gpus: &[Gpu],
        boot_id: &str,
        now: Moment,
    ) -> Vec<Job> {
        let is_its = |running: &Running| {
            (running.record.job.scheduler, &running.record.claim)
                == (note.job.scheduler, &note.claim)
        };
        let is_same =
            |running: &Running| is_its(running) && running.record.job.start == note.job.start;
        // A job that was requeued here before its epilog could run.
        let mut changed = self.end(
            |running| is_its(running) && !is_same(running),
            now,
            |job| {
                (job.end, job.ending) = (Some(note.job.start.max(job.start)), Ending::NoEpilog);
            },
        );
        if !self.running.iter().any(is_same) {
            let claimed = Vec::from_iter(gpus.iter().filter(|gpu| note.gpus.covers(gpu.pci)));
            let record = RunningJobRecord {
                job: Job {
                    gpus: claimed.iter().map(|&gpu| Card::from(gpu)).collect(),
                    ..note.job.clone()
                },
                claim: note.claim.clone(),
                boot_id: boot_id.to_owned(),
                settings: claimed.iter().map(|gpu| gpu.settings()).collect(),
            };
            changed.extend(note.job.end.is_none().then(|| record.job.clone()));
            self.running.push(Running {
                record,
                unclaimed: None,
            });
        }
        changed.extend(self.end(
            |running| note.job.end.is_some() && is_same(running),
            now,
            |job| {
                (job.end, job.ending) = (note.job.end, note.job.ending);
            },
        ));
        changed
    }

    /// Ends the jobs whose epilog will not come, and returns them.
    pub(crate) fn end_lost(&mut self, claims: &Claims, boot_id: &str, now: Moment) -> Vec<Job> {
        for Running { record, unclaimed } in &mut self.running {
            let mut all = claims.jobs.iter();
            let is_claimed = all.any(|claim| {
                (claim.scheduler, &claim.job) == (record.job.scheduler, &record.claim)
            });
            *unclaimed = (!is_claimed).then(|| unclaimed.unwrap_or(now));
        }
        let end_as = |ending| {
            move |job: &mut Job| (job.end, job.ending) = (Some(now.wall.max(job.start)), ending)
        };
        let is_gone = |running: &Running| {
            running
                .unclaimed
                .is_some_and(|since| now.uptime >= since.uptime + CLAIM_GRACE)
        };
        let mut lost = self.end(
            |running| running.record.boot_id != boot_id,
            now,
            end_as(Ending::Reboot),
        );
        lost.extend(self.end(is_gone, now, end_as(Ending::NoEpilog)));
        lost
    }

    fn end(
        &mut self,
        which: impl Fn(&Running) -> bool,
        now: Moment,
        finish: impl Fn(&mut Job),
    ) -> Vec<Job> {
        let mut jobs = Vec::new();
        for Running { mut record, .. } in self.running.extract_if(.., |running| which(running)) {
            finish(&mut record.job);
            jobs.push(record.job.clone());
            self.ended.push(Ended {
                job: record.job,
                settings: record.settings,
                heard: now.uptime,
            });
        }
        jobs
    }

    /// Forgets the jobs that ended before the uptime `looked`, and returns them.
    pub(crate) fn take_ended_before(&mut self, looked: Duration) -> Vec<Ended> {
        self.ended
            .extract_if(.., |ended| ended.heard <= looked)
            .collect()
    }

    /// Whether a job has left the card since the last survey began, which then says nothing of it.
    pub(crate) fn has_just_left(&self, uuid: &str) -> bool {
        self.ended.iter().any(|ended| ended.job.has(uuid))
    }

    pub(crate) fn running(&self) -> impl Iterator<Item = &Job> {
        self.running.iter().map(|running| &running.record.job)
    }

    /// The jobs that have had `subject` since the last survey. The node stands for any GPU.
    pub(crate) fn on<'a>(&'a self, subject: &'a Subject) -> impl Iterator<Item = &'a Job> {
        let is_it = |card: &Card| subject.pci.is_none_or(|pci| pci == card.pci);
        let ended = self.ended.iter().map(|ended| &ended.job);
        (ended.chain(self.running())).filter(move |job| job.gpus.iter().any(is_it))
    }

    pub(crate) fn from_record(records: Vec<RunningJobRecord>) -> Self {
        let running = |record| Running {
            record,
            unclaimed: None,
        };
        Self {
            running: records.into_iter().map(running).collect(),
            ended: Vec::new(),
        }
    }

    pub(crate) fn to_record(&self) -> Vec<RunningJobRecord> {
        self.running
            .iter()
            .map(|running| running.record.clone())
            .collect()
    }
}
