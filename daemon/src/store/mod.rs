//! Keeps the state across restarts, and keeps the daemon going while that is impossible.

mod database;
pub(crate) mod ledger;
mod migrations;
mod sidecar;
mod standing;

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail};
use gpunode_core::{
    config::Paths,
    history::Entry,
    run::TestResult,
    stored::{self, Records},
};
use jiff::Timestamp;
use tracing::warn;

pub(crate) use database::Database;
use sidecar::Sidecar;
pub(crate) use standing::StandingFiles;

/// How many events, and how many results, wait for a full disk before the oldest are dropped.
const BACKLOG_LIMIT: usize = 1000;

pub(crate) struct Store {
    path: PathBuf,
    /// Holds the whole state while the database cannot.
    spare: Sidecar,
    /// The same from a release of format 1, until their state has been stored.
    old_spares: Vec<Sidecar>,
    standing: StandingFiles,
    standing_fails: bool,
    file: File,
    saved: Option<Records>,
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
    pub(crate) fn open(paths: &Paths, now: Timestamp) -> (Self, Records) {
        let path = paths.database();
        let (file, saved) = open_file(&path);
        // It names the users of the running jobs.
        let spare = Sidecar::new(paths, "spare-state.json").for_owner_only();
        let old_spares =
            ["interim-state.json", "unsaved-state.json"].map(|name| Sidecar::new(paths, name));
        let migrated = |old: &Sidecar| {
            stored::migrate_from_format_1(old.read_json()?)
                .and_then(Records::from_parts)
                .ok()
        };
        let unsaved: Option<Records> = spare
            .read_json()
            .or_else(|| old_spares.iter().find_map(migrated));
        let standing = StandingFiles::new(paths);
        let state = match (saved, unsaved) {
            // A restored file has the past, but knows nothing of what has happened since.
            (saved, Some(meanwhile))
                if meanwhile.stands_in_for_damaged_file() && !matches!(file, File::Damaged(_)) =>
            {
                let mut restored = saved.unwrap_or_default();
                restored.adopt(meanwhile);
                restored
            }
            (_, Some(unsaved)) => unsaved,
            (saved, None) => standing.complete(saved, now),
        };
        let store = Self {
            path,
            spare,
            old_spares: old_spares.into(),
            standing,
            standing_fails: false,
            file,
            saved: None,
            events: Vec::new(),
            results: Vec::new(),
        };
        (store, state)
    }

    pub(crate) fn damage(&self) -> Option<&str> {
        match &self.file {
            File::Damaged(cause) => Some(cause),
            File::Absent | File::Open(_) => None,
        }
    }

    /// Whether what a failed commit could not store is on disk all the same.
    pub(crate) fn keeps_across_reboot(&self) -> bool {
        self.spare.outlives_reboot()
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
        state: &Records,
        events: &[Entry],
        results: &[TestResult],
    ) -> Result<()> {
        let nothing_new = events.is_empty()
            && results.is_empty()
            && self.events.is_empty()
            && self.results.is_empty();
        if nothing_new && self.saved.as_ref() == Some(state) {
            self.write_standing(state);
            return Ok(());
        }
        self.write(state, events, results)
            .with_context(|| format!("cannot write {}", self.path.display()))?;
        self.saved = Some(state.clone());
        self.events.clear();
        self.results.clear();
        self.write_standing(state);
        for spare in self.old_spares.iter_mut().chain([&mut self.spare]) {
            spare.set(None)?;
        }
        Ok(())
    }

    fn write_standing(&mut self, state: &Records) {
        let written = self.standing.write(state);
        if let (Err(error), false) = (&written, self.standing_fails) {
            warn!("cannot write the files that hooks read: {error}");
        }
        self.standing_fails = written.is_err();
    }

    fn write(&mut self, state: &Records, events: &[Entry], results: &[TestResult]) -> Result<()> {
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
        state: &Records,
        events: Vec<Entry>,
        results: Vec<TestResult>,
    ) {
        fn append<T>(backlog: &mut Vec<T>, more: Vec<T>) {
            backlog.extend(more);
            backlog.drain(..backlog.len().saturating_sub(BACKLOG_LIMIT));
        }
        append(&mut self.events, events);
        append(&mut self.results, results);
        self.saved = None;
        self.write_standing(state);
        // The state-store check has said already that nothing can be stored.
        let _ = self.spare.set(serde_json::to_vec(state).ok());
    }
}

fn open_file(path: &Path) -> (File, Option<Records>) {
    if fs::symlink_metadata(path).is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return (File::Absent, None);
    }
    match Database::open(path).and_then(|database| Ok((database.state()?, database))) {
        Ok((state, database)) => (File::Open(database), Some(state)),
        Err(error) => (
            File::Damaged(format!("cannot read {}: {error}", path.display())),
            None,
        ),
    }
}
