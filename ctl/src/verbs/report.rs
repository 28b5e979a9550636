//! `report`.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::{Path, PathBuf},
    sync::{Mutex, PoisonError},
};

use anyhow::{Context, Result};
use gpunode_core::{
    fleet::{Comparison, Digest, machines},
    report::Report,
    text::one_line,
};
use serde_json::json;

use super::compare::input::Input;
use crate::{
    Exit, Session,
    render::{comparison, fabric, html},
    session::print_line,
};

/// Each takes up to a megabyte of the page. Of a larger fleet, only nodes that stand out are shown.
const MOST_NODES_IN_FULL: usize = 8;

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    input: Input,
    /// The page to write, or - for standard output. It may replace an earlier page, but no other file
    #[arg(long, value_name = "OUT")]
    html: PathBuf,
}

/// A bad verdict is what the page is for, so it does not show in the exit status.
pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let out = &arguments.html;
    let file = PageFile::new(out)?;
    let spool = Mutex::new(Spool::new().context("cannot make a temporary file")?);
    let (found, fabrics) = arguments.input.compare(&|digest, json| {
        (spool.lock().unwrap_or_else(PoisonError::into_inner)).add(digest, json);
    })?;
    if found.nodes == 0 && fabrics.is_empty() {
        session.show(&found, || comparison::text(&found))?;
        return Ok(Exit::Unknown);
    }

    let spool = spool.into_inner().unwrap_or_else(PoisonError::into_inner);
    let (reports, notes) = in_full(&found, &spool);
    let of_nodes = Some(&found).filter(|found| found.nodes > 0);
    file.write(&html::page(&fabrics, of_nodes, &reports, &notes))?;
    if file.is_standard_output() {
        return Ok(Exit::Done);
    }
    let file = one_line(&out.display().to_string());
    let outcome = json!({"file": file, "nodes": found.nodes, "unreadable": found.unreadable});
    session.show(&outcome, || {
        let unreadable = (found.unreadable.iter())
            .map(|input| format!("unreadable: {}: {}\n", input.source, input.problem));
        let subject = match (&fabrics[..], &reports[..]) {
            ([first, ..], _) => fabric::headline(first),
            (_, [only]) if found.nodes == 1 && found.missing.is_empty() => {
                format!("{} is {}", one_line(&only.node), only.verdict)
            }
            _ => comparison::headline(&found),
        };
        format!("{}Wrote {file}: {subject}", unreadable.collect::<String>())
    })?;
    Ok(Exit::Done)
}

/// What `--html` names.
pub(super) struct PageFile<'a>(&'a Path);

impl<'a> PageFile<'a> {
    pub(super) fn new(path: &'a Path) -> Result<Self> {
        if holds_something_else(path) {
            let problem = format!(
                "--html: {} exists and is not a page, so it stays",
                path.display()
            );
            return Err(Exit::Usage.because(problem));
        }
        Ok(Self(path))
    }

    pub(super) fn is_standard_output(&self) -> bool {
        self.0 == Path::new("-")
    }

    pub(super) fn write(&self, page: &str) -> Result<()> {
        if self.is_standard_output() {
            return Ok(print_line(page)?);
        }
        fs::write(self.0, page).map_err(|error| {
            Exit::Failed.because(format!("cannot write {}: {error}", self.0.display()))
        })
    }
}

/// `report --html *.json` would otherwise write over the first report.
fn holds_something_else(path: &Path) -> bool {
    const PAGE_START: &[u8] = b"<!DOCTYPE html";
    let mut start = Vec::new();
    let read = |file: File| file.take(PAGE_START.len() as u64).read_to_end(&mut start);
    path.is_file()
        && File::open(path)
            .and_then(read)
            .is_ok_and(|length| length > 0)
        && !start.eq_ignore_ascii_case(PAGE_START)
}

/// The nodes to show in full, the most urgent first, and remarks on those left out.
fn in_full(found: &Comparison, spool: &Spool) -> (Vec<Report>, Vec<String>) {
    let standing_out = found.findings.iter().map(|finding| &finding.node);
    let others = (spool.places.keys()).filter(|_| found.nodes <= MOST_NODES_IN_FULL);
    let mut seen = BTreeSet::new();
    let names: Vec<&String> = (standing_out.chain(others))
        .filter(|&name| spool.places.contains_key(name) && seen.insert(name))
        .collect();

    let (mut reports, mut notes) = (Vec::new(), Vec::new());
    if names.len() > MOST_NODES_IN_FULL {
        notes.push(format!(
            "The first {MOST_NODES_IN_FULL} of the {} nodes that stand out are shown in full.",
            names.len()
        ));
    }
    for name in names.into_iter().take(MOST_NODES_IN_FULL) {
        match spool.reports_of(name) {
            Ok(namesakes) => reports.extend(machines(namesakes)),
            Err(error) => notes.push(format!("{name} cannot be shown in full: {error}")),
        }
    }
    if reports.len() > MOST_NODES_IN_FULL {
        notes.push(format!(
            "Machines share a name; only the first {MOST_NODES_IN_FULL} are shown in full."
        ));
        reports.truncate(MOST_NODES_IN_FULL);
    }
    (reports, notes)
}

/// Keeps every report on disk until it is known which few the page shows.
struct Spool {
    file: io::Result<File>,
    length: u64,
    /// The offset and length of each node's reports.
    places: BTreeMap<String, Vec<(u64, usize)>>,
}

impl Spool {
    fn new() -> io::Result<Self> {
        Ok(Self {
            file: Ok(tempfile::tempfile()?),
            length: 0,
            places: BTreeMap::new(),
        })
    }

    fn add(&mut self, digest: &Digest, json: &str) {
        if let Ok(Err(error)) = self
            .file
            .as_mut()
            .map(|file| file.write_all(json.as_bytes()))
        {
            self.file = Err(error);
        }
        let places = self.places.entry(digest.node.clone()).or_default();
        places.push((self.length, json.len()));
        self.length += json.len() as u64;
    }

    fn reports_of(&self, name: &str) -> Result<Vec<Report>> {
        let file = (self.file.as_ref())
            .map_err(|error| anyhow::anyhow!("cannot write a temporary file: {error}"))?;
        let read = |&(offset, length): &(u64, usize)| {
            let mut json = vec![0; length];
            file.read_exact_at(&mut json, offset)?;
            Ok(serde_json::from_slice(&json)?)
        };
        self.places[name].iter().map(read).collect()
    }
}
