//! Dates the verdict, and finds what is new in it for the history.

use std::collections::BTreeSet;

use jiff::Timestamp;

use crate::{
    admission::Admission,
    finding::{Check, Outcome},
    history::Kind,
    scheduler::OnUnknown,
    stored::VerdictRecord,
    verdict::Verdict,
};

#[derive(Debug, Clone, Default)]
pub(crate) struct VerdictLog {
    last: Option<(Verdict, Timestamp)>,
    standing_drain: Option<String>,
    /// The warnings that the history has been told of.
    warnings: BTreeSet<String>,
}

impl VerdictLog {
    pub(crate) fn since(&self) -> Option<Timestamp> {
        self.last.map(|(_, since)| since)
    }

    /// Whether the last verdict kept jobs out.
    pub(crate) fn was_out(&self, on_unknown: OnUnknown) -> bool {
        matches!(self.last, Some((Verdict::Drained, _))) || self.was_out_as_unknown(on_unknown)
    }

    pub(crate) fn was_out_as_unknown(&self, on_unknown: OnUnknown) -> bool {
        matches!(self.last, Some((Verdict::Unknown, _))) && on_unknown == OnUnknown::Refuse
    }

    /// Returns the kind of event, if the verdict has changed. While the first look `is_pending`,
    /// `unknown` is no news.
    pub(crate) fn note(
        &mut self,
        admission: &Admission,
        is_pending: bool,
        now: Timestamp,
    ) -> Option<Kind> {
        self.standing_drain = admission.outlasts_daemon.then(|| admission.reason.clone());
        let (before, verdict) = (self.last.map(|(verdict, _)| verdict), admission.verdict);
        if before == Some(verdict) || (is_pending && verdict == Verdict::Unknown) {
            return None;
        }
        self.last = Some((verdict, now));
        Some(match (before, verdict) {
            (_, Verdict::Drained) => Kind::Drain,
            (Some(Verdict::Drained), _) => Kind::Resume,
            _ => Kind::Verdict,
        })
    }

    /// Those of `checks` that warn, or cannot tell, and did not the last time.
    pub(crate) fn new_warnings<'a>(
        &mut self,
        checks: impl Iterator<Item = &'a Check>,
    ) -> Vec<&'a Check> {
        let key = |check: &Check| format!("{} {}", check.subject.id(&check.name), check.outcome);
        let mut warnings = Vec::from_iter(
            checks.filter(|check| matches!(check.outcome, Outcome::Warn | Outcome::Unknown)),
        );
        let told = std::mem::replace(
            &mut self.warnings,
            warnings.iter().copied().map(key).collect(),
        );
        warnings.retain(|check| !told.contains(&key(check)));
        warnings
    }

    pub(crate) fn from_record(record: VerdictRecord) -> Self {
        let verdict = record.verdict.map(|word| word.parse().unwrap_or_default());
        Self {
            last: verdict.zip(record.since),
            standing_drain: record.standing_drain,
            warnings: record.warnings,
        }
    }

    pub(crate) fn to_record(&self) -> VerdictRecord {
        VerdictRecord {
            verdict: self.last.map(|(verdict, _)| verdict.to_string()),
            since: self.since(),
            standing_drain: self.standing_drain.clone(),
            warnings: self.warnings.clone(),
        }
    }
}
