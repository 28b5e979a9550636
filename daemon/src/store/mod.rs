//! Keeps the state across restarts, and keeps the daemon going while that is impossible.

mod database;
mod interim;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use gpunode_core::{config::Paths, history::Entry, node::Stored, run::TestResult};
use jiff::Timestamp;

use crate::os::files;
pub(crate) use database::Database;
use interim::Interim;

/// How many events, and how many results, wait for a full disk before the oldest are dropped.
const BACKLOG_LIMIT: usize = 1000;

pub(crate) struct Store {
    path: PathBuf,
    /// Holds the state while the database cannot, so that a drain still outlives a restart.
    spare: PathBuf,
    interim: Interim,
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
        let interim = Interim::new(paths);
        let mut state = read_state(&spare)
            .or_else(|| saved.clone())
            .unwrap_or_default();
        match (interim.read(), &file) {
            (Some(meanwhile), File::Damaged(_)) => state = meanwhile,
            // A restored file wins, but knows nothing of what operators have decided since.
            (Some(meanwhile), _) => state.adopt_holds(meanwhile),
            (None, _) => {}
        }
        (
            Self {
                path,
                spare,
                interim,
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

    /// Whether what a failed commit could not store is on disk all the same.
    pub(crate) fn keeps_across_reboot(&self) -> bool {
        self.damage().is_some() && self.interim.outlives_reboot()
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
        Ok(files::remove(&self.spare).and(self.interim.remove())?)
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
        // The runtime folder may be full too; the state-store check has said so already.
        if self.damage().is_some() {
            let _ = self.interim.write(state);
        } else if let Ok(json) = serde_json::to_vec(state) {
            let _ = files::publish(&self.spare, &json);
        }
    }
}

fn read_state(path: &Path) -> Option<Stored> {
    serde_json::from_slice(&fs::read(path).ok()?).ok()
}
