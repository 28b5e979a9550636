//! Keeps the state across restarts, and keeps the daemon going while that is impossible.

mod database;

use std::{fs, path::PathBuf};

use anyhow::{Context, Result, bail};
use gpunode_core::{config::Paths, history::Entry, job::TestResult, node::Stored};
use jiff::Timestamp;

use crate::files;
pub(crate) use database::Database;

/// How many events, and how many results, wait for a full disk before the oldest are dropped.
const BACKLOG_LIMIT: usize = 1000;

pub(crate) struct Store {
    path: PathBuf,
    /// Holds the state while the database cannot, so that a drain still outlives a restart.
    spare: PathBuf,
    file: File,
    saved: Option<Stored>,
    events: Vec<Entry>,
    results: Vec<TestResult>,
}

enum File {
    Absent,
    Open(Database),
    /// Left untouched until an operator sets it aside.
    Damaged(String),
}

impl Store {
    pub(crate) fn open(paths: &Paths) -> (Self, Stored) {
        let (path, spare) = (
            paths.database(),
            paths.runtime_dir.join("unsaved-state.json"),
        );
        let read = |database: Database| Ok((database.state()?, database));
        let (file, saved) = match fs::symlink_metadata(&path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => (File::Absent, None),
            _ => match Database::open(&path).and_then(read) {
                Ok((state, database)) => (File::Open(database), Some(state)),
                Err(error) => (
                    File::Damaged(format!("cannot read {}: {error}", path.display())),
                    None,
                ),
            },
        };
        let newer = fs::read(&spare)
            .ok()
            .and_then(|json| serde_json::from_slice(&json).ok());
        let state = newer.or_else(|| saved.clone()).unwrap_or_default();
        (
            Self {
                path,
                spare,
                file,
                saved,
                events: Vec::new(),
                results: Vec::new(),
            },
            state,
        )
    }

    pub(crate) fn damage(&self) -> Option<&str> {
        match &self.file {
            File::Damaged(cause) => Some(cause),
            File::Absent | File::Open(_) => None,
        }
    }

    pub(crate) fn database(&self) -> Result<&Database> {
        match &self.file {
            File::Open(database) => Ok(database),
            File::Absent | File::Damaged(_) => {
                bail!("the state file {} is not open", self.path.display())
            }
        }
    }

    /// Renames a damaged file, and returns its new name.
    pub(crate) fn set_aside(&mut self, now: Timestamp) -> Result<PathBuf> {
        let aside = self
            .path
            .with_added_extension(now.strftime("set-aside-%Y%m%dT%H%M%S%.3fZ").to_string());
        for (from, to) in [
            (
                database::journal_of(&self.path),
                database::journal_of(&aside),
            ),
            (self.path.clone(), aside.clone()),
        ] {
            if from.symlink_metadata().is_ok() {
                fs::rename(&from, to)
                    .with_context(|| format!("cannot rename {}", from.display()))?;
            }
        }
        self.file = File::Absent;
        Ok(aside)
    }

    /// Stores `state` with the new history and any that waited. On failure nothing has changed.
    pub(crate) fn commit(
        &mut self,
        state: &Stored,
        events: &[Entry],
        results: &[TestResult],
    ) -> Result<()> {
        let nothing_new = events.is_empty()
            && results.is_empty()
            && self.events.is_empty()
            && self.results.is_empty();
        if nothing_new && self.saved.as_ref() == Some(state) {
            return Ok(());
        }
        self.write(state, events, results)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        self.saved = Some(state.clone());
        self.events.clear();
        self.results.clear();
        Ok(files::remove(&self.spare)?)
    }

    fn write(&mut self, state: &Stored, events: &[Entry], results: &[TestResult]) -> Result<()> {
        if matches!(self.file, File::Absent) {
            Database::create(&self.path)?;
            self.file = File::Open(Database::open(&self.path)?);
        }
        let File::Open(database) = &mut self.file else {
            bail!("it is damaged")
        };
        database.write(
            state,
            &[&self.events, events].concat(),
            &[&self.results, results].concat(),
        )
    }

    /// Holds on to what a failed commit could not store.
    pub(crate) fn keep_for_later(
        &mut self,
        state: &Stored,
        events: Vec<Entry>,
        results: Vec<TestResult>,
    ) {
        fn append<T>(backlog: &mut Vec<T>, more: Vec<T>) {
            backlog.extend(more);
            backlog.drain(..backlog.len().saturating_sub(BACKLOG_LIMIT));
        }
        append(&mut self.events, events);
        append(&mut self.results, results);
        // A damaged file may yet be restored, and must then win over this copy.
        if let (None, Ok(json)) = (self.damage(), serde_json::to_vec(state)) {
            // The runtime folder may be full too; the state-store check has said so already.
            let _ = files::publish(&self.spare, &json);
        }
    }
}
