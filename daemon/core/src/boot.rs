//! The start of a boot, and the gate that holds the scheduler back during it.

use std::time::Duration;

use crate::{stored::BootRecord, time::Moment};

#[derive(Debug, Clone)]
pub(crate) struct Boot {
    id: String,
    /// The last boot that a daemon ran in.
    known: String,
    /// The last boot in which a survey saw the cards.
    surveyed: String,
    /// The uptime at which this process started.
    started: Duration,
    gate_is_open: bool,
    before_jobs: bool,
    has_looked: bool,
    began_in_service: bool,
}

impl Boot {
    pub(crate) fn from_record(record: BootRecord, id: &str, in_service: bool, now: Moment) -> Self {
        Self {
            id: id.to_owned(),
            known: record.id,
            surveyed: record.surveyed,
            started: now.uptime,
            gate_is_open: false,
            before_jobs: false,
            has_looked: false,
            began_in_service: in_service,
        }
    }

    pub(crate) fn to_record(&self) -> BootRecord {
        BootRecord {
            id: self.known.clone(),
            surveyed: self.surveyed.clone(),
        }
    }

    pub(crate) fn has_had_a_daemon(&self) -> bool {
        !self.known.is_empty()
    }

    /// Whether this is the first start in this boot.
    pub(crate) fn begin(&mut self) -> bool {
        std::mem::replace(&mut self.known, self.id.clone()) != self.id
    }

    /// Whether no batch job has been let in since the boot, so that an idle GPU is a free one.
    pub(crate) fn is_before_jobs(&self) -> bool {
        self.before_jobs
    }

    pub(crate) fn set_before_jobs(&mut self, before_jobs: bool) {
        self.before_jobs = before_jobs;
    }

    /// Whether this process has yet to take in a survey.
    pub(crate) fn is_starting(&self) -> bool {
        !self.has_looked
    }

    /// Whether the last process left the node in service, or there was none.
    pub(crate) fn began_in_service(&self) -> bool {
        self.began_in_service
    }

    /// The first survey is so late that `on-unknown` may let jobs in. They were not there before.
    pub(crate) fn note_lost_survey(&mut self) {
        self.began_in_service = false;
    }

    pub(crate) fn note_survey(&mut self) {
        self.has_looked = true;
        self.surveyed.clone_from(&self.id);
    }

    /// Between two boots, any card may have been changed.
    pub(crate) fn knows_the_cards(&self) -> bool {
        self.surveyed == self.id
    }

    pub(crate) fn gate_is_open(&self) -> bool {
        self.gate_is_open
    }

    /// Opens the gate if the node `is_ready` or the deadline has passed. Returns whether it opened now.
    pub(crate) fn open_gate(&mut self, is_ready: bool, deadline: Duration, now: Moment) -> bool {
        let opens = !self.gate_is_open && (is_ready || now.uptime >= self.started + deadline);
        self.gate_is_open |= opens;
        opens
    }
}
