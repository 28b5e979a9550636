//! Whether it was the hardware.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    job::{Card, Ending, Job},
    timeline::{Sign, Span, Tested, Weight},
};
use crate::time::roughly;

/// Hooks and the daemon read the clock at slightly different moments.
const SHORTEST_BLIND_SPELL: Duration = Duration::from_secs(1);

words! {
    pub enum Conclusion {
        Clean = "clean",
        Application = "application",
        Hardware = "hardware",
        Unknown = "unknown",
    }
}

words! {
    pub enum EvidenceKind {
        /// A test passed before or after the job.
        Proof = "proof",
        NoProof = "no-proof",
        Unwatched = "unwatched",
        Remark = "remark",
        Application = "application",
        /// A program's error that may be another job's.
        Unattributed = "unattributed",
        Doubt = "doubt",
        Hardware = "hardware",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Evidence {
    pub kind: EvidenceKind,
    /// The GPU's number.
    pub gpu: Option<u32>,
    pub time: Option<Timestamp>,
    pub text: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub job: String,
    pub user: Option<String>,
    pub start: Timestamp,
    pub end: Option<Timestamp>,
    pub gpus: Vec<Card>,
    pub conclusion: Conclusion,
    pub evidence: Vec<Evidence>,
    pub restarts: Option<u32>,
    pub ending: Ending,
}

/// What the ledger holds around one job.
#[derive(Debug, Clone, Default)]
pub struct Surroundings {
    /// Those that overlap the job.
    pub signs: Vec<Sign>,
    /// Of each card: the last before the job, the first after it, and the later failures.
    pub tests: Vec<Tested>,
    /// The other jobs on its cards, from the first of the signs until the first tests after it.
    pub others: Vec<Job>,
    pub watched: Vec<Span>,
}

impl Trace {
    /// One line for the scheduler's record of a job that the hardware broke.
    pub fn comment(&self, node: &str) -> String {
        let first = self.evidence.first();
        let gpu = first
            .and_then(|item| item.gpu)
            .map(|gpu| format!(" GPU {gpu}"));
        let text = first.map_or("", |item| &item.text).replace(['"', '\''], "");
        format!(
            "gpunode: hardware fault on {node}{}: {text}.",
            gpu.unwrap_or_default()
        )
    }
}

pub fn trace(job: &Job, around: &Surroundings, now: Timestamp) -> Trace {
    let signs = around.signs.iter();
    let mut evidence = Vec::from_iter(signs.filter_map(|sign| weigh(job, sign, &around.others)));
    for card in &job.gpus {
        evidence.push(test_before(job, card, around));
        evidence.push(test_after(job, card, around));
        evidence.extend(later_failure(job, card, around));
    }
    let on_node = |kind, text: &str| Evidence {
        kind,
        gpu: None,
        time: None,
        text: text.into(),
    };
    if job.gpus.is_empty() {
        evidence.push(on_node(
            EvidenceKind::NoProof,
            "the job had no GPU on this node",
        ));
    }
    if job.ending == Ending::Reboot {
        evidence.push(on_node(
            EvidenceKind::Doubt,
            "the node rebooted before the job had ended",
        ));
    }
    let blind = unwatched(job.start, job.end.unwrap_or(now), &around.watched);
    if blind >= SHORTEST_BLIND_SPELL {
        let text = format!("gpunode was not watching for {} of the job", roughly(blind));
        evidence.push(on_node(EvidenceKind::Unwatched, &text));
    }
    evidence.sort_by_key(|item| (std::cmp::Reverse(item.kind), item.gpu, item.time));
    Trace {
        job: job.id.clone(),
        user: job.user_in_words(),
        start: job.start,
        end: job.end,
        gpus: job.gpus.clone(),
        conclusion: conclude(&evidence),
        evidence,
        restarts: job.restarts,
        ending: job.ending,
    }
}

fn conclude(evidence: &[Evidence]) -> Conclusion {
    let has = |kind| evidence.iter().any(|item| item.kind == kind);
    if has(EvidenceKind::Hardware) {
        Conclusion::Hardware
    } else if has(EvidenceKind::Application) && !has(EvidenceKind::Doubt) {
        Conclusion::Application
    } else if [
        EvidenceKind::Doubt,
        EvidenceKind::Unattributed,
        EvidenceKind::NoProof,
    ]
    .into_iter()
    .any(has)
    {
        Conclusion::Unknown
    } else {
        Conclusion::Clean
    }
}

enum Whose {
    Ours,
    Theirs,
    Either,
}

/// Where claims overlap, only the process says whose a sign is.
fn whose(job: &Job, sign: &Sign, others: &[Job]) -> Whose {
    let had_it = |other: &&Job| {
        other.span().overlaps(sign.span) && sign.gpu.as_ref().is_some_and(|gpu| other.has(gpu))
    };
    let mut candidates = Vec::from_iter(others.iter().filter(had_it).chain([job]));
    let owner = &sign.owner;
    if owner.uid.is_some()
        && candidates
            .iter()
            .any(|candidate| candidate.uid == owner.uid)
    {
        candidates.retain(|candidate| candidate.uid.is_none() || candidate.uid == owner.uid);
    }
    let may_name = |candidate: &Job| {
        owner
            .uid
            .is_none_or(|uid| uid == 0 || candidate.uid.is_none_or(|own| own == uid))
    };
    if candidates
        .iter()
        .any(|candidate| candidate.is_named_by(owner) && may_name(candidate))
    {
        candidates.retain(|candidate| candidate.is_named_by(owner));
    }
    match (candidates.contains(&job), candidates.len()) {
        (false, _) => Whose::Theirs,
        (true, 1) => Whose::Ours,
        (true, _) => Whose::Either,
    }
}

fn weigh(job: &Job, sign: &Sign, others: &[Job]) -> Option<Evidence> {
    let card = match &sign.gpu {
        Some(uuid) => Some(job.gpus.iter().find(|card| card.uuid == *uuid)?),
        None => job.gpus.first().map(|_| None)?,
    };
    let shared = "; another job also claimed this GPU, so it may not concern this one".to_owned();
    let process = (sign.process.as_ref()).map_or(String::new(), |name| format!(", in {name}"));
    let is_strangers =
        (sign.owner.uid.zip(job.uid)).is_some_and(|(uid, own)| uid != 0 && uid != own);
    let (kind, more) = match (sign.weight, whose(job, sign, others)) {
        (Weight::Remark | Weight::Application, Whose::Theirs) => return None,
        (Weight::Remark, _) => (EvidenceKind::Remark, String::new()),
        (Weight::Application, Whose::Ours) if is_strangers => (
            EvidenceKind::Unattributed,
            ", in another user's process".into(),
        ),
        (Weight::Application, Whose::Ours) => (EvidenceKind::Application, process),
        (Weight::Application, Whose::Either) => (EvidenceKind::Unattributed, shared),
        (Weight::Doubt | Weight::Lost, _) => (EvidenceKind::Doubt, String::new()),
        (Weight::Hardware, Whose::Ours) => (EvidenceKind::Hardware, String::new()),
        (Weight::Hardware, Whose::Either | Whose::Theirs) => (EvidenceKind::Doubt, shared),
    };
    let times = (sign.count > 1).then(|| format!(" ({} times)", sign.count));
    Some(Evidence {
        kind,
        gpu: card.map(|card| card.index),
        time: Some(sign.span.from.max(job.start)),
        text: format!("{}{}{more}", sign.text, times.unwrap_or_default()),
    })
}

fn tests_of<'a>(card: &'a Card, around: &'a Surroundings) -> impl Iterator<Item = &'a Tested> {
    around.tests.iter().filter(|test| test.gpu == card.uuid)
}

fn about(card: &Card, test: Option<&Tested>, kind: EvidenceKind, text: String) -> Evidence {
    Evidence {
        kind,
        gpu: Some(card.index),
        time: test.map(|test| test.began),
        text,
    }
}

fn test_before(job: &Job, card: &Card, around: &Surroundings) -> Evidence {
    let earlier = tests_of(card, around).filter(|test| test.began <= job.start);
    let last = earlier.max_by_key(|test| test.began);
    let (kind, text) = match last.map(|test| (&test.tests, &test.failure)) {
        None => (
            EvidenceKind::NoProof,
            "no test is on record from before the job".into(),
        ),
        Some((tests, None)) => (
            EvidenceKind::Proof,
            format!("passed {tests} before the job"),
        ),
        Some((_, Some(failure))) => (
            EvidenceKind::Doubt,
            format!("failed its last test before the job: {}", failure.meaning),
        ),
    };
    about(card, last, kind, text)
}

fn first_after<'a>(job: &Job, card: &'a Card, around: &'a Surroundings) -> Option<&'a Tested> {
    let later = tests_of(card, around).filter(|test| test.began >= job.span().to);
    later.min_by_key(|test| test.began)
}

fn test_after(job: &Job, card: &Card, around: &Surroundings) -> Evidence {
    let first = first_after(job, card, around);
    let is_last_user = |test: &Tested| {
        let came_between = |other: &Job| {
            other.has(&card.uuid) && other.start <= test.began && other.span().to > job.span().to
        };
        let beside = |other: &Job| other.has(&card.uuid) && other.span().overlaps(job.span());
        !(around.others.iter()).any(|other| came_between(other) || beside(other))
    };
    let (kind, text) = match first.map(|test| (test, &test.failure)) {
        None => (EvidenceKind::NoProof, "not tested since the job".into()),
        Some((test, None)) => (
            EvidenceKind::Proof,
            format!("passed {} after the job", test.tests),
        ),
        Some((test, Some(failure))) if is_last_user(test) => (
            EvidenceKind::Hardware,
            format!("failed its first test after the job: {}", failure.meaning),
        ),
        Some((_, Some(failure))) => (
            EvidenceKind::Doubt,
            format!(
                "failed its next test, but other jobs had also claimed it by then: {}",
                failure.meaning
            ),
        ),
    };
    about(card, first, kind, text)
}

/// The test after the job may not be the one that shows a defect.
fn later_failure(job: &Job, card: &Card, around: &Surroundings) -> Option<Evidence> {
    let first = first_after(job, card, around).filter(|test| test.failure.is_none())?;
    tests_of(card, around).find_map(|test| {
        let failure = test
            .failure
            .as_ref()
            .filter(|failure| failure.is_wrong_answer)?;
        let text = format!(
            "later failed a test that it had not passed since the job: {}",
            failure.meaning
        );
        (test.began > first.began && failure.last_passed < job.end)
            .then(|| about(card, Some(test), EvidenceKind::Doubt, text))
    })
}

fn unwatched(start: Timestamp, end: Timestamp, watched: &[Span]) -> Duration {
    let mut spans = watched.to_vec();
    spans.sort_by_key(|span| span.from);
    let between = |from: Timestamp, to: Timestamp| {
        Duration::try_from(to.min(end).duration_since(from)).unwrap_or_default()
    };
    let (mut blind, mut reached) = (Duration::ZERO, start);
    for span in spans {
        blind += between(reached, span.from);
        reached = reached.max(span.to);
    }
    blind + between(reached, end)
}
