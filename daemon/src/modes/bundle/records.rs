//! What gpunode itself has seen: from the daemon where one answers, and else from its files.

use std::fs;

use anyhow::{Context as _, Result};
use gpunode_core::{
    finding::Subject,
    fleet::redact,
    history::Entry,
    node::Role,
    report::Report,
    rules::{Inventory, Occasion},
    run::TestResult,
};
use jiff::Timestamp;

use super::{
    Part, concerns,
    limit::{Asker, USUAL},
    redact_report, redact_strings,
};
use crate::{Context, outputs::bus::Client, store::Database};

pub(super) struct Records {
    pub status: Result<Report, String>,
    /// Whether `status` is a running daemon's, and not the snapshot that one left.
    pub is_live: bool,
    pub inventory: Result<Inventory, String>,
    pub history: Result<Vec<Entry>, String>,
    pub results: Result<Vec<TestResult>, String>,
}

impl Records {
    pub(super) fn read(asker: &Asker<'_>) -> Self {
        let status = asker.ask(USUAL, |context, _| in_words(status(context)));
        let snapshot = asker.ask(USUAL, |context, _| in_words(snapshot(context)));
        let inventory = asker.ask(USUAL, |context, _| in_words(inventory(context)));
        let history = asker.ask(USUAL, |context, _| in_words(history(context)));
        let results = asker.ask(USUAL, |context, _| in_words(results(context)));
        let status = status.answer();
        Self {
            is_live: status.is_ok(),
            status: status.or_else(|silence| snapshot.answer().or(Err(silence))),
            inventory: inventory.answer(),
            history: history.answer(),
            results: results.answer(),
        }
    }

    pub(super) fn keep_only(&mut self, card: &Subject) {
        if let Ok(history) = &mut self.history {
            history.retain(|entry| concerns(card, &entry.subject));
        }
        if let Ok(results) = &mut self.results {
            results.retain(|result| concerns(card, &result.subject));
        }
    }

    pub(super) fn redact(&mut self) -> Result<()> {
        self.history.iter_mut().flatten().for_each(redact::entry);
        self.history.iter_mut().try_for_each(redact_strings)?;
        self.results.iter_mut().try_for_each(redact_strings)?;
        self.status.iter_mut().try_for_each(redact_report)
    }

    pub(super) fn parts(&self) -> Vec<Part> {
        let status = match self.is_live {
            true => "the daemon's verdict, faults and readings",
            false => "the last verdict, faults and readings of a daemon that does not answer",
        };
        vec![
            Part::json("status.json", status, &self.status),
            Part::json("inventory.json", "each card as last seen", &self.inventory),
            Part::json(
                "history.json",
                "faults, drains and kernel events",
                &self.history,
            ),
            Part::json(
                "results.json",
                "test results, with their evidence",
                &self.results,
            ),
        ]
    }
}

fn in_words<T>(result: Result<T>) -> Result<T, String> {
    result.map_err(|error| format!("{error:#}"))
}

fn client(context: &Context) -> Result<Client> {
    Ok(Client::connect(&*context.platform, &context.config.paths)?)
}

fn database(context: &Context) -> Result<Database> {
    let path = context.config.paths.database();
    // SQLite would not say why it cannot open the file.
    (fs::File::open(&path).map_err(anyhow::Error::from))
        .map(drop)
        .and_then(|()| Database::open(&path))
        .with_context(|| format!("cannot read {}", path.display()))
}

fn status(context: &Context) -> Result<Report> {
    Ok(client(context)?.status()?)
}

fn snapshot(context: &Context) -> Result<Report> {
    let json = fs::read(context.config.paths.snapshot())?;
    Ok(serde_json::from_slice(&json)?)
}

fn inventory(context: &Context) -> Result<Inventory> {
    let stored = || -> Result<_> {
        let role = Role::Alone(Occasion::Alone);
        Ok((context.new_state(role, database(context)?.state()?)).inventory())
    };
    stored().or_else(|error| {
        (client(context).ok())
            .and_then(|client| client.inventory().ok())
            .ok_or(error)
    })
}

/// Only root reads the state file; the daemon tells anyone.
fn history(context: &Context) -> Result<Vec<Entry>> {
    let told = || {
        let (client, mut entries) = (client(context).ok()?, Vec::<Entry>::new());
        loop {
            let after = entries.last().map_or(0, |entry| entry.id);
            match client.events(Timestamp::UNIX_EPOCH, after).ok()? {
                page if page.is_empty() => return Some(entries),
                page => entries.extend(page),
            }
        }
    };
    (database(context).and_then(|file| file.events(Timestamp::UNIX_EPOCH, 0, u32::MAX)))
        .or_else(|error| told().ok_or(error))
}

fn results(context: &Context) -> Result<Vec<TestResult>> {
    database(context)?.results()
}
