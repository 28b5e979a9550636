//! Collects the evidence for a ticket.
//!
//! It runs in the client, since the daemon may be part of the trouble. Every source is asked in a
//! thread of its own under a time limit, and one that fails leaves a note instead of its part.

mod archive;
mod cards;
mod host;
mod limit;
mod records;
mod system;

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;
use gpunode_core::{
    finding::Subject,
    fleet::{machines, redact},
    history::Entry,
    node::Refusal,
    report::{Report, SCHEMA},
    run::TestResult,
};
use jiff::Timestamp;
use serde::{Serialize, de::DeserializeOwned};

pub use archive::Archive;
pub use cards::Card;
use limit::Asker;
use records::Records;

use crate::{Context, Stop, modes::standalone, os::clock};

#[derive(Debug, Clone)]
pub struct Request {
    /// A `--gpu` argument.
    pub gpu: Option<String>,
    pub redact: bool,
    /// For each part; `None` gives each its usual one.
    pub time_limit: Option<Duration>,
}

/// One file of the archive.
#[derive(Debug, Clone, Serialize)]
pub struct Part {
    pub name: &'static str,
    pub holds: &'static str,
    /// Why it is missing or incomplete.
    pub trouble: Option<String>,
    #[serde(skip)]
    pub contents: Vec<u8>,
}

#[derive(Debug, Clone)]
pub struct Bundle {
    pub made: Timestamp,
    pub redacted: bool,
    /// The best account of the node that there is, with the latest results in full.
    pub report: Report,
    /// Whose account that is.
    pub report_source: &'static str,
    /// The machine's model, serial and software.
    pub host: BTreeMap<&'static str, String>,
    pub cards: Vec<Card>,
    /// Oldest first.
    pub history: Vec<Entry>,
    pub parts: Vec<Part>,
}

impl Part {
    pub fn new(name: &'static str, holds: &'static str, got: Result<Vec<u8>, String>) -> Self {
        Self {
            name,
            holds,
            trouble: got.as_ref().err().cloned(),
            contents: got.unwrap_or_default(),
        }
    }

    fn json(name: &'static str, holds: &'static str, got: &Result<impl Serialize, String>) -> Self {
        let text = |value| serde_json::to_vec_pretty(value).map_err(|error| error.to_string());
        Self::new(
            name,
            holds,
            got.as_ref().map_err(Clone::clone).and_then(text),
        )
    }
}

/// After `stop` is requested, it gives what it has by then.
pub fn collect(context: &Context, request: &Request, stop: &Stop) -> Result<Bundle> {
    let asker = Asker::new(context, request.time_limit, stop);
    // The driver's own deadline must pass first, or a hang would leave no finding.
    let check_limit = limit::USUAL + context.config.monitor.driver_timeout.0;
    let check = asker.ask(check_limit, |context, stop| {
        Ok(standalone::check_despite_pause(context, stop))
    });
    let mut records = Records::read(&asker);
    let mut check = check.answer();

    let cards = cards::choose(&records, check.as_ref().ok(), request.gpu.as_deref())
        .map_err(Refusal::Invalid)?;
    let only = request.gpu.as_ref().and(cards.first());
    let only = only.map(|card| card.gpu.subject());
    if let Some(card) = &only {
        records.keep_only(card);
    }
    if request.redact {
        records.redact()?;
        check.iter_mut().try_for_each(redact_report)?;
    }

    let scope = system::Scope {
        only: only.and_then(|card| card.pci),
        addresses: cards.iter().map(|card| card.gpu.pci).collect(),
        redact: request.redact,
        driver_is_sound: check.as_ref().is_ok_and(|report| report.faults.is_empty()),
    };
    let mut parts = records.parts();
    parts.push(Part::json(
        "check.json",
        "counters and versions, as read now",
        &check,
    ));
    parts.extend(system::parts(&asker, &scope));
    for trouble in parts.iter_mut().flat_map(|part| &mut part.trouble) {
        if request.redact {
            *trouble = redact::text(trouble);
        }
    }

    let (report, report_source) = best_report(context, &records, check);
    Ok(Bundle {
        made: clock::now().wall,
        redacted: request.redact,
        report: with_results(report, records.results.unwrap_or_default()),
        report_source,
        host: system::host(&*context.platform),
        cards,
        history: records.history.unwrap_or_default(),
        parts,
    })
}

fn best_report(
    context: &Context,
    records: &Records,
    check: Result<Report, String>,
) -> (Report, &'static str) {
    match (&records.status, check) {
        (Ok(status), _) if records.is_live => (status.clone(), "the daemon"),
        (_, Ok(check)) => (check, "a stand-alone check, since no daemon answered"),
        (Ok(snapshot), _) => (
            snapshot.clone(),
            "the last word of a daemon that does not answer",
        ),
        (_, Err(cause)) => {
            let report = Report {
                schema: SCHEMA,
                node: context.platform.host_name().unwrap_or_default(),
                reason: format!("no daemon answered, and the check failed: {cause}"),
                ..Report::default()
            };
            (report, "nothing")
        }
    }
}

/// Gives the report's results their series and evidence, and adds those that it lacks.
fn with_results(report: Report, mut results: Vec<TestResult>) -> Report {
    results.retain(TestResult::ran);
    let as_report = |result| Report {
        tests: vec![result],
        gpus: report.gpus.clone(),
        ..Report::default()
    };
    let mut reports: Vec<Report> = results.into_iter().map(as_report).collect();
    reports.push(report);
    machines(reports).pop().unwrap_or_default()
}

fn concerns(card: &Subject, subject: &Subject) -> bool {
    *subject == Subject::NODE || card.is(subject)
}

fn redact_report(report: &mut Report) -> Result<()> {
    redact::report(report);
    redact_strings(report)
}

fn redact_strings<T: Serialize + DeserializeOwned>(value: &mut T) -> Result<()> {
    let mut json = serde_json::to_value(&*value)?;
    redact::json(&mut json);
    *value = serde_json::from_value(json)?;
    Ok(())
}
