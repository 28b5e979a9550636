//! When the node is surveyed, and what a survey changes.

use std::time::Duration;

use super::{Effect, Role, State, faults::Source};
use crate::{
    finding::{Outcome, Subject},
    rules::{Assessment, Occasion, Survey},
    schedule,
    time::Moment,
};

/// The least time between two surveys that events ask for, so that a flood cannot keep the
/// driver busy.
const BREATHER: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, Default)]
pub(super) struct Polling {
    wanted: Option<Occasion>,
    /// The uptime at which the survey that is out began.
    out_since: Option<Duration>,
    /// That survey was stopped halfway, so its answer means nothing.
    abandoned: bool,
    due: Duration,
    /// When the last whole survey began.
    pub looked: Option<Duration>,
    pub last_good: Option<Moment>,
}

impl Polling {
    pub(super) fn want(&mut self, occasion: Occasion) {
        if self.wanted.is_none_or(|wanted| wanted == Occasion::Poll) {
            self.wanted = Some(occasion);
        }
    }

    pub(super) fn is_out(&self) -> bool {
        self.out_since.is_some()
    }

    pub(super) fn is_held_back(&self) -> bool {
        self.wanted.is_some() && !self.is_out()
    }

    /// Whether there was a survey to stop.
    pub(super) fn abandon(&mut self) -> bool {
        self.abandoned = self.is_out();
        self.abandoned
    }

    /// How long a survey has been out.
    pub(super) fn waiting_for(&self, now: Moment) -> Duration {
        self.out_since
            .map_or(Duration::ZERO, |since| now.uptime.saturating_sub(since))
    }
}

impl State {
    pub(super) fn start_survey(&mut self) {
        let uptime = self.now.uptime;
        let first = self.seen.is_none();
        let polling = &mut self.polling;
        if polling.is_out()
            || polling
                .looked
                .is_some_and(|looked| !first && uptime < looked + BREATHER)
        {
            return;
        }
        let occasion = match (self.start.role, polling.wanted.take()) {
            (Role::Alone(occasion), _) if first => occasion,
            (Role::Alone(_), _) => return,
            _ if first => Occasion::Thorough,
            (_, Some(wanted)) => wanted,
            (_, None) if uptime >= polling.due => Occasion::Poll,
            (_, None) => return,
        };
        polling.out_since = Some(uptime);
        self.effects.push(Effect::Survey(self.stored.checks.request(
            occasion,
            &self.config,
            self.now,
        )));
    }

    pub(super) fn surveyed(&mut self, survey: &Survey) {
        if std::mem::take(&mut self.polling.abandoned) {
            self.polling.out_since = None;
            return;
        }
        let assessment = self.stored.checks.assess(survey, &self.config, self.now);
        self.assessed(assessment);
    }

    pub(super) fn assessed(&mut self, assessment: Assessment) {
        self.polling.looked = self.polling.out_since.take().or(self.polling.looked);
        self.polling.due = self.now.uptime + assessment.next_poll;
        if assessment.driver_answers || self.config.node.expected_gpus == Some(0) {
            self.polling.last_good = Some(self.now);
        }
        self.stored.surveyed_boot.clone_from(&self.start.boot_id);
        self.stored.faults.identify(&assessment.gpus);
        self.stored.faults.follow_cards(&assessment.gpus);
        for check in &assessment.checks {
            match check.outcome {
                Outcome::Fail => self.raise(check, Source::Check),
                Outcome::Pass | Outcome::Warn => {
                    self.close_faults("its check passed", |fault| fault.ends_with(check))
                }
                Outcome::Skipped | Outcome::Unknown => {}
            }
        }
        self.note_versions(&assessment);
        self.seen = Some(assessment);
        self.note_lingering_faults();
        if self.polling.looked >= Some(self.work.look_after) {
            self.conclude_job();
        }
    }

    /// A version that merely went unseen is no change.
    fn note_versions(&mut self, assessment: &Assessment) {
        let first_sight = self.stored.versions.is_empty();
        let mut changes = Vec::new();
        for (part, version) in &assessment.versions {
            match self.stored.versions.insert(part.clone(), version.clone()) {
                Some(old) if old == *version => {}
                Some(old) => changes.push(format!("{part} {old} -> {version}")),
                None => changes.push(format!("{part} {version} is new")),
            }
        }
        if !first_sight && !changes.is_empty() {
            self.record("versions", Subject::NODE, &changes.join("; "));
            self.stored.schedule.prompt(
                schedule::Occasion::Change,
                &self.config.jobs,
                self.now.wall,
            );
        }
    }
}
