//! `events`.

use std::{thread, time::Duration};

use anyhow::Result;
use gpunode_core::{finding::Subject, gpu, history::Entry, pci::PciAddress, time::Period};
use gpunoded::outputs::bus::Client;
use jiff::Timestamp;

use crate::{
    Exit, Session,
    render::Clock,
    session::{print_line, remark},
};

const PACE: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only the last D, such as 2h or 7d
    #[arg(long, value_name = "D")]
    since: Option<Period>,
    /// Only this GPU: its number, PCI address, UUID or the start of its UUID
    #[arg(long, value_name = "ID")]
    gpu: Option<String>,
    /// Keep printing events as they happen
    #[arg(long, short)]
    follow: bool,
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let mut client = session.client()?;
    let clock = Clock::now();
    let since = arguments
        .since
        .and_then(|span| clock.now.checked_sub(span.0).ok())
        .unwrap_or(Timestamp::UNIX_EPOCH);
    let subject = arguments
        .gpu
        .as_deref()
        .map(|id| subject_of(&client, id))
        .transpose()?;
    let mut last: Option<Entry> = None;
    loop {
        let mut page = match client.events(since, last.as_ref().map_or(0, |last| last.id)) {
            Err(_) if arguments.follow => {
                remark("gpunoded has stopped giving its history; waiting for it");
                client = reconnect(session, since, &mut last)?;
                continue;
            }
            page => page?,
        };
        for entry in page.iter().filter(|entry| {
            subject
                .as_ref()
                .is_none_or(|subject| subject.is(&entry.subject))
        }) {
            print_line(&if session.json {
                serde_json::to_string(entry)?
            } else {
                line(entry, &clock)
            })?;
        }
        match page.pop() {
            Some(entry) => last = Some(entry),
            None if arguments.follow => thread::sleep(PACE),
            None => return Ok(Exit::Done),
        }
    }
}

/// Waits for the daemon. It forgets `last` if the history has begun afresh, with new ids.
fn reconnect(session: &Session, since: Timestamp, last: &mut Option<Entry>) -> Result<Client> {
    let paths = session.context_in_force()?.0.config.paths.clone();
    let before_last = last.as_ref().map_or(0, |last| last.id - 1);
    loop {
        thread::sleep(PACE);
        if let Ok(client) = Client::connect(&*session.platform, &paths)
            && let Ok(page) = client.events(since, before_last)
        {
            last.take_if(|last| page.first() != Some(last));
            return Ok(client);
        }
    }
}

/// A card that has left the inventory is still found by its address or its whole UUID.
fn subject_of(client: &Client, id: &str) -> Result<Subject> {
    const UUID_LENGTH: usize = 40;
    let mut gpus = client.status()?.gpus;
    if gpus.is_empty() {
        gpus = client.inventory()?.as_last_seen();
    }
    match (gpu::select(&gpus, id), id.parse::<PciAddress>()) {
        (_, Ok(pci)) => Ok(Subject {
            gpu: None,
            pci: Some(pci),
        }),
        (Ok(gpu), _) => Ok(gpu.subject()),
        // An address that nothing has, so that entries about the node do not match.
        _ if id.len() == UUID_LENGTH => Ok(Subject {
            gpu: Some(id.to_owned()),
            pci: "ffffffff:ff:ff".parse().ok(),
        }),
        (Err(cause), _) => Err(Exit::Usage.because(cause)),
    }
}

fn line(entry: &Entry, clock: &Clock) -> String {
    let place = entry
        .subject
        .pci
        .map(|pci| format!("{pci}  "))
        .unwrap_or_default();
    format!(
        "{}  {:<10}  {place}{}",
        clock.local(entry.time).strftime("%F %T"),
        entry.kind,
        entry.message
    )
}
