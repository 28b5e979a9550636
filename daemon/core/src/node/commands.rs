//! What operators ask for.

use super::{
    Effect, State,
    faults::{Fault, Source, id_of},
};
use crate::{
    catalogue::CheckName,
    finding::{Advice, Blame, Check, Clears, Outcome, Subject},
    gpu, kernel_log,
    report::Hold,
    rules::Occasion,
    run::RunRequest,
    text::{counted, one_line, shorten},
    time::Moment,
};

/// The id of the fault that stands while the state file cannot be read.
pub const DAMAGED_STORE: &str = "state-file";
const REASON_LIMIT: usize = 1024;

#[derive(Debug, Clone, PartialEq)]
pub enum Command {
    Drain {
        reason: String,
    },
    Resume,
    Clear {
        id: String,
    },
    Pause {
        reason: String,
    },
    Unpause,
    /// `gpu` may be empty, for the first one.
    Drill {
        code: u32,
        gpu: String,
    },
    ClearDrills,
    AcceptInventory,
    AcceptLink {
        id: String,
    },
    /// Answers with the job's number.
    StartRun(RunRequest),
    CancelRun {
        job: String,
    },
}

impl Command {
    /// Whether it can put the node back in service. Such a command counts only once it is stored.
    pub fn relaxes(&self) -> bool {
        matches!(
            self,
            Self::Resume
                | Self::Clear { .. }
                | Self::Unpause
                | Self::ClearDrills
                | Self::AcceptInventory
                | Self::AcceptLink { .. }
        )
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// The command itself is wrong.
    #[error("{0}")]
    Invalid(String),
    /// The node's state does not allow it.
    #[error("{0}")]
    Refused(String),
}

impl State {
    /// As [`State::step`], for a command from the user called `by`; also gives the answer.
    pub fn apply_command(
        &mut self,
        command: Command,
        by: &str,
        now: Moment,
    ) -> (Result<String, Refusal>, Vec<Effect>) {
        self.set_time(now);
        let answer = match command {
            Command::Drain { reason } => self.drain(&reason, by),
            Command::Resume => self.resume(by),
            Command::Clear { id } => self.clear(id.trim(), by),
            Command::Pause { reason } => self.pause(&reason, by),
            Command::Unpause => Ok(self.unpause(by)),
            Command::Drill { code, gpu } => self.drill(code, &gpu),
            Command::ClearDrills => Ok(self.clear_drills(by)),
            Command::AcceptInventory => self.accept_inventory(by),
            Command::AcceptLink { id } => self.accept_link(id.trim(), by),
            Command::StartRun(request) => self.queue_diag(request).map(|id| id.to_string()),
            Command::CancelRun { job } => self.cancel_job(job.trim(), by),
        };
        (answer, self.settle())
    }

    fn hold(&self, reason: &str, by: &str) -> Result<Hold, Refusal> {
        if reason.len() > REASON_LIMIT {
            return Err(Refusal::Invalid(format!(
                "the reason has {} bytes; the limit is {REASON_LIMIT}",
                reason.len()
            )));
        }
        let reason = one_line(reason);
        if reason.is_empty() {
            return Err(Refusal::Invalid("the reason is empty".into()));
        }
        Ok(Hold {
            by: one_line(by),
            since: self.now.wall,
            reason,
        })
    }

    fn drain(&mut self, reason: &str, by: &str) -> Result<String, Refusal> {
        let hold = self.hold(reason, by)?;
        let message = format!("drain by {by}: {}", hold.reason);
        self.record("operator", Subject::NODE, &message);
        // The first drain is someone's decision, so a second one does not replace it.
        if let Some(first) = &self.stored.drain {
            return Ok(format!("already drained by {}: {}", first.by, first.reason));
        }
        self.stored.drain = Some(hold);
        Ok("drained".into())
    }

    fn resume(&mut self, by: &str) -> Result<String, Refusal> {
        if self.work.changes_clocks() {
            return Err(Refusal::Refused(
                "shmoo is changing the clocks; wait for it, or stop it with gpunodectl jobs cancel"
                    .into(),
            ));
        }
        if self.stored.drain.take().is_none() {
            return Ok("no operator's drain stands".into());
        }
        self.record("operator", Subject::NODE, &format!("resume by {by}"));
        Ok("lifted the operator's drain".into())
    }

    fn pause(&mut self, reason: &str, by: &str) -> Result<String, Refusal> {
        let hold = self.hold(reason, by)?;
        if let Some(first) = &self.stored.pause {
            return Ok(format!("already paused by {}: {}", first.by, first.reason));
        }
        self.record(
            "operator",
            Subject::NODE,
            &format!("pause by {by}: {}", hold.reason),
        );
        self.stored.pause = Some(hold);
        self.stop_all_work();
        self.seen = None;
        Ok("paused".into())
    }

    fn unpause(&mut self, by: &str) -> String {
        if self.stored.pause.take().is_none() {
            return "not paused".into();
        }
        self.record("operator", Subject::NODE, &format!("unpause by {by}"));
        "unpaused".into()
    }

    /// Ends a fault, forgets a test's complaint, or lets a job that took the node down run again.
    fn clear(&mut self, id: &str, by: &str) -> Result<String, Refusal> {
        let named = |fault: &Fault| fault.id().eq_ignore_ascii_case(id);
        let standing = &self.stored.faults.standing;
        let mut failing = self
            .seen
            .iter()
            .flat_map(|seen| &seen.checks)
            .filter(|check| {
                // Other checks fail once for each new error, and so do not come back by themselves.
                check.outcome == Outcome::Fail
                    && check
                        .advice
                        .as_ref()
                        .is_some_and(|advice| advice.clears == Clears::Itself)
            });
        if let Some(check) = failing.find(|check| {
            standing
                .iter()
                .any(|fault| named(fault) && fault.is_about(check))
        }) {
            let refusal = format!(
                "{id} would come straight back, since its check failed at the last poll (another is starting): {}",
                check.detail
            );
            self.polling.want(Occasion::Thorough);
            return Err(Refusal::Refused(refusal));
        }
        let because = format!("cleared by {by}");
        if standing.iter().any(named) {
            self.close_faults(&because, named);
            self.polling.want(Occasion::Poll);
        } else if self.forget_complaint(id) || self.release_job(id) {
            self.record("cleared", Subject::NODE, &format!("{id}: {because}"));
        } else {
            let ids: Vec<String> = self.stored.faults.standing.iter().map(Fault::id).collect();
            let others = if ids.is_empty() {
                "none stands".into()
            } else {
                format!("these stand: {}", ids.join(", "))
            };
            return Err(Refusal::Refused(format!(
                "there is no fault {:?}; {others}",
                shorten(id, 80)
            )));
        }
        Ok(format!("cleared {id}"))
    }

    fn forget_complaint(&mut self, id: &str) -> bool {
        let tests = &mut self.stored.tests;
        tests
            .extract_if(.., |result| {
                result.outcome > Outcome::Pass && id_of(result.name.word(), &result.subject) == id
            })
            .count()
            > 0
    }

    fn release_job(&mut self, id: &str) -> bool {
        let schedule = &mut self.stored.schedule;
        let known = id
            .strip_prefix("job-")
            .filter(|name| schedule.get(name).is_some());
        known.is_some_and(|name| schedule.account(name).took_node_down.take().is_some())
    }

    fn drill(&mut self, code: u32, gpu: &str) -> Result<String, Refusal> {
        let gpus = self.known_gpus();
        let gpu = if gpu.is_empty() {
            gpus.first()
        } else {
            Some(gpu::select(&gpus, gpu).map_err(Refusal::Invalid)?)
        };
        let real = kernel_log::drill(code, gpu, &self.config.kernel_log, self.now)
            .map_err(Refusal::Invalid)?;
        // Under a name of its own, it can neither hide nor clear the real fault.
        let check = Check {
            name: format!("drill-{}", real.name),
            detail: format!("DRILL: {}", real.detail),
            ..real
        };
        self.raise(&check, Source::Drill);
        Ok(format!("raised {}", id_of(&check.name, &check.subject)))
    }

    fn clear_drills(&mut self, by: &str) -> String {
        let before = self.stored.faults.standing.len();
        self.close_faults(&format!("drill ended by {by}"), |fault| {
            fault.source == Source::Drill
        });
        format!(
            "cleared {}",
            counted(before - self.stored.faults.standing.len(), "drill")
        )
    }

    fn accept_inventory(&mut self, by: &str) -> Result<String, Refusal> {
        let driver_is_silent = |check: &Check| {
            check.name == CheckName::Driver.word() && check.outcome >= Outcome::Unknown
        };
        if self
            .seen
            .as_ref()
            .is_none_or(|seen| seen.checks.iter().any(driver_is_silent))
        {
            return Err(Refusal::Refused(
                "the driver has not answered, so there is no inventory to accept".into(),
            ));
        }
        let retired = self.stored.checks.accept_inventory();
        let is_retired = |subject: &Subject| retired.iter().any(|card| card.is(subject));
        self.close_faults(&format!("its card was retired by {by}"), |fault| {
            is_retired(&fault.subject)
        });
        self.stored
            .tests
            .retain(|result| !is_retired(&result.subject));
        self.stored.suspects.retain(|suspect| !is_retired(suspect));
        // Nothing is known of the node as it now stands until it has been looked at.
        self.stop_all_work();
        self.seen = None;
        let outcome = format!(
            "accepted the inventory, and retired {}",
            counted(retired.len(), "card")
        );
        self.record("operator", Subject::NODE, &format!("{by} {outcome}"));
        Ok(outcome)
    }

    pub(super) fn store_damaged(&mut self, cause: &str) {
        let action = format!(
            "restore the file from a backup and restart gpunoded, or set it aside with gpunodectl clear {DAMAGED_STORE}"
        );
        let advice = Advice::new(Blame::Configuration, "unreadable", action, Clears::Operator);
        let summary = format!("{cause}; it may hold a drain");
        self.raise(
            &Check::fail(DAMAGED_STORE, Subject::NODE, summary, advice),
            Source::Store,
        );
    }
}
