//! Derives the verdict and the report from the state.

use std::time::Duration;

use super::State;
use crate::{
    finding::{Check, Outcome, Subject},
    history,
    report::{DrainedBy, Report, SCHEMA, Verdict},
    run::TestResult,
    text::{counted, shorten},
    time::roughly,
};

/// Far beyond every worker's deadline.
const SURVEY_PATIENCE: Duration = Duration::from_secs(600);
const REASON_LIMIT: usize = 200;

impl State {
    pub fn report(&self) -> Report {
        let (verdict, reason) = self.judge();
        let seen = self.seen.clone().unwrap_or_default();
        let faults = &self.stored.faults.standing;
        Report {
            schema: SCHEMA,
            node: self.start.node.clone(),
            verdict,
            reason,
            drained_by: self.drains().into_iter().map(|(by, _)| by).collect(),
            would_drain: self.config.node.observe_only && !faults.is_empty(),
            gpus: seen.gpus,
            checks: seen.checks.into_iter().chain(self.own_checks()).collect(),
            faults: faults
                .iter()
                .map(|fault| fault.report(&self.config))
                .collect(),
            tests: self.stored.tests.clone(),
            versions: seen.versions,
            generated: Some(self.now.wall),
            since: self.stored.verdict.map(|(_, since)| since),
            last_good_poll: self.polling.last_good.map(|moment| moment.wall),
            operator_drain: self.stored.drain.clone(),
            pause: self.stored.pause.clone(),
            scheduler: self.scheduler.clone(),
            claims: self.claims.jobs.clone(),
            first_look_pending: self.stored.pause.is_none()
                && !self.is_alone()
                && (self.seen.is_none() || !self.log_read),
            ..Report::default()
        }
    }

    /// The verdict and its reason, cause first.
    pub fn judge(&self) -> (Verdict, String) {
        self.judge_with(&[])
    }

    /// The same, if `trials` counted as the node's own results.
    pub(super) fn judge_with(&self, trials: &[&TestResult]) -> (Verdict, String) {
        if let Some((_, reason)) = self.drains().into_iter().next() {
            return (Verdict::Drained, shorten(&reason, REASON_LIMIT));
        }
        if let Some(reason) = self.fault_reason() {
            return (Verdict::Degraded, format!("would drain: {reason}"));
        }
        let own_checks = self.own_checks();
        let checks = self
            .seen
            .iter()
            .flat_map(|seen| &seen.checks)
            .chain(&own_checks);
        let checks = checks.map(|check| {
            (
                check.outcome,
                check.name.as_str(),
                &check.subject,
                &check.detail,
            )
        });
        let tests = trials
            .iter()
            .copied()
            .chain(&self.stored.tests)
            .map(|test| {
                let outcome = match test.outcome {
                    Outcome::Unknown if !test.is_blind_spot() => Outcome::Warn,
                    outcome => outcome,
                };
                (outcome, test.name.word(), &test.subject, &test.detail)
            });
        let concerns: Vec<_> = checks
            .chain(tests)
            .filter(|(outcome, ..)| *outcome > Outcome::Pass)
            .collect();

        let blind_spot = concerns
            .iter()
            .find(|(outcome, ..)| *outcome == Outcome::Unknown);
        let Some((_, name, subject, detail)) = blind_spot.or(concerns.first()) else {
            let gpus = self.seen.as_ref().map_or(0, |seen| seen.gpus.len());
            return (
                Verdict::Healthy,
                format!("{}, all checks passed", counted(gpus, "GPU")),
            );
        };
        let place = subject
            .pci
            .map(|pci| format!(" {}", pci.slot()))
            .unwrap_or_default();
        let reason =
            shorten(&format!("{name}{place}: {detail}"), REASON_LIMIT) + &more(concerns.len());
        (
            if blind_spot.is_some() {
                Verdict::Unknown
            } else {
                Verdict::Degraded
            },
            reason,
        )
    }

    /// Everything that keeps the node out of service, with its reason.
    fn drains(&self) -> Vec<(DrainedBy, String)> {
        let acts = !self.config.node.observe_only;
        let test = if self.awaits_boot_test() {
            Some("boot test pending".to_owned())
        } else {
            self.overdue_job()
                .map(|name| format!("overdue test {name}"))
        };
        let drains = [
            (DrainedBy::Fault, self.fault_reason().filter(|_| acts)),
            (
                DrainedBy::Operator,
                self.stored
                    .drain
                    .as_ref()
                    .map(|hold| format!("{} (by {})", hold.reason, hold.by)),
            ),
            (
                DrainedBy::Pause,
                self.stored
                    .pause
                    .as_ref()
                    .map(|hold| format!("paused: {} (by {})", hold.reason, hold.by)),
            ),
            (DrainedBy::Test, test.filter(|_| acts)),
        ];
        drains
            .into_iter()
            .filter_map(|(by, reason)| Some((by, reason?)))
            .collect()
    }

    /// Whether something other than a drill keeps the node out of service.
    pub(super) fn is_drained_for_real(&self) -> bool {
        let has_real_fault = self.stored.faults.real().next().is_some();
        self.drains()
            .iter()
            .any(|(by, _)| *by != DrainedBy::Fault || has_real_fault)
    }

    fn fault_reason(&self) -> Option<String> {
        let faults = &self.stored.faults;
        let first = faults.real().next().or(faults.standing.first())?;
        Some(first.reason() + &more(faults.standing.len()))
    }

    /// The checks that are about gpunode's own view of the node.
    fn own_checks(&self) -> Vec<Check> {
        let node = || Subject::NODE;
        let mut checks = Vec::new();
        let waited = self.polling.waiting_for(self.now);
        if self.stored.pause.is_some() {
            checks.push(Check::skipped("poll", node(), "paused"));
        } else if self.seen.is_none() {
            checks.push(Check::unknown(
                "poll",
                node(),
                "the node has not been looked at yet",
            ));
        } else if waited > SURVEY_PATIENCE {
            checks.push(Check::unknown(
                "poll",
                node(),
                format!("no answer for {}", roughly(waited)),
            ));
        }
        if self.is_alone() {
            checks.push(Check::skipped(
                "kernel-log",
                node(),
                "only the daemon follows it; try dmesg | gpunodectl scan -",
            ));
            return checks;
        }
        if self.log_read {
            checks.extend(self.stored.kernel_log.checks(self.now));
        } else {
            checks.push(Check::unknown("kernel-log", node(), "not read yet"));
        }
        if self.config.node.observe_only && self.awaits_boot_test() {
            checks.push(Check::warn("boot-test", node(), "pending"));
        }
        checks.extend(self.suspect_checks());
        let warning = self.scheduler.iter().flat_map(|view| &view.warning);
        checks.extend(warning.map(|warning| Check::warn("scheduler", node(), warning)));
        checks.extend(self.config_trouble.iter().map(|cause| {
            Check::warn(
                "config",
                node(),
                format!("the old config stays in force: {cause}"),
            )
        }));
        checks.extend(self.store_trouble.iter().map(|cause| {
            Check::warn(
                "state-store",
                node(),
                format!("changes would not outlive a reboot: {cause}"),
            )
        }));
        checks.extend(self.stored.schedule.accounts().filter_map(|(name, account)| {
            let detail = format!(
                "{name} started at {:.0} and the node went down under it; it is not scheduled again until gpunodectl clear job-{name}",
                account.took_node_down?
            );
            Some(Check::warn(&format!("job-{name}"), node(), detail))
        }));
        checks
    }

    /// Dates and records a change of verdict.
    pub(super) fn note_verdict(&mut self) {
        let (verdict, reason) = self.judge();
        let before = self.stored.verdict.map(|(verdict, _)| verdict);
        // The moment between a start and the first look is no news.
        let still_looking = verdict == Verdict::Unknown && (self.seen.is_none() || !self.log_read);
        if before == Some(verdict) || still_looking {
            return;
        }
        self.stored.verdict = Some((verdict, self.now.wall));
        let kind = match (before, verdict) {
            (_, Verdict::Drained) => history::DRAIN,
            (Some(Verdict::Drained), _) => history::RESUME,
            _ => "verdict",
        };
        self.record(kind, Subject::NODE, &format!("{verdict}: {reason}"));
    }
}

fn more(count: usize) -> String {
    if count > 1 {
        format!(" (+{} more)", count - 1)
    } else {
        String::new()
    }
}
