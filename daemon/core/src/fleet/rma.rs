//! Which of NVIDIA's thresholds for a return a card meets. NVIDIA's field diagnostic has the last
//! word, so a card is only ever a candidate.

use serde::Serialize;

use crate::{
    finding::{Outcome, Subject},
    history::Entry,
    report::Report,
};

/// How the checks, and the faults that they raise, word a threshold that is met.
const MET: &str = "RMA candidate";

/// Each threshold's check, and its meaning.
const THRESHOLDS: [(&str, &str); 3] = [
    ("remap-failed", "the row-remapping failure flag is set"),
    ("sram-threshold", "the SRAM error threshold flag is set"),
    ("retired-pages", "60 or more pages are retired"),
];

words! {
    pub enum Standing {
        Met = "met",
        NotMet = "not met",
        NotApplicable = "does not apply to this card",
        Unread = "could not be read",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Threshold {
    pub name: &'static str,
    pub meaning: &'static str,
    pub standing: Standing,
}

/// The flags never clear, so any `past` report or `history` can show that one is set. Only a
/// `current` report, the freshest first, can show that it is not.
pub fn assess(
    card: &Subject,
    current: &[&Report],
    past: &[&Report],
    history: &[Entry],
) -> Vec<Threshold> {
    let assess_one = |(name, meaning): (&'static str, &'static str)| {
        let recorded = |entry: &Entry| {
            entry.kind == crate::history::FAULT
                && card.is(&entry.subject)
                && entry.message.contains(name)
                && entry.message.contains(MET)
        };
        let shown = |report: &&Report| is_met(card, name, report);
        let standing = if current.iter().chain(past).any(shown) || history.iter().any(recorded) {
            Standing::Met
        } else {
            let mut reports = current.iter();
            (reports.find_map(|report| denial(card, name, report))).unwrap_or(Standing::Unread)
        };
        Threshold {
            name,
            meaning,
            standing,
        }
    };
    THRESHOLDS.map(assess_one).into()
}

fn is_met(card: &Subject, name: &str, report: &Report) -> bool {
    let (mut checks, mut faults) = (report.checks.iter(), report.faults.iter());
    checks.any(|check| check.name == name && card.is(&check.subject) && check.detail.contains(MET))
        || faults.any(|fault| fault.id.starts_with(name) && card.is(&fault.subject))
}

fn denial(card: &Subject, name: &str, report: &Report) -> Option<Standing> {
    let answers = (report.gpus.iter()).any(|gpu| gpu.present && card.is(&gpu.subject()));
    let check = (report.checks.iter()).find(|check| check.name == name && card.is(&check.subject));
    match check.filter(|_| answers)?.outcome {
        Outcome::Pass => Some(Standing::NotMet),
        Outcome::Skipped => Some(Standing::NotApplicable),
        _ => None,
    }
}

/// The answer in one sentence.
pub fn conclusion(thresholds: &[Threshold]) -> String {
    let with = |standing| (thresholds.iter()).filter(move |one| one.standing == standing);
    let met: Vec<&str> = with(Standing::Met).map(|one| one.meaning).collect();
    if !met.is_empty() {
        format!("{MET}: {}", met.join(", and "))
    } else if with(Standing::Unread).next().is_some() {
        "No RMA threshold is known to be met, but not all could be read".into()
    } else if with(Standing::NotMet).next().is_some() {
        "None of NVIDIA's RMA thresholds is met".into()
    } else {
        "This card reports none of the values that NVIDIA's RMA thresholds use".into()
    }
}
