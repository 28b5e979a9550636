//! The SQLite file: the state in named JSON parts, the history, and past test results.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use gpunode_core::{
    catalogue::Test,
    finding::Outcome,
    history::Entry,
    run::TestResult,
    stored::{self, FORMAT, Records},
};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, Params, params};
use serde::de::DeserializeOwned;

use super::migrations::{self, read_parts};
use crate::os::files;

/// "GPUN", which tells this file from any other database.
const APPLICATION_ID: u32 = 0x4750_554e;

const EVENTS_KEPT: i64 = 20_000;
/// For each test, GPU and outcome, so that hourly passes cannot push out a failure's evidence.
const RESULTS_KEPT: i64 = 10;

pub(crate) struct Database {
    connection: Connection,
    path: PathBuf,
    format: u32,
    /// What the last write left in the file, so that only changed parts are written.
    parts: BTreeMap<String, String>,
}

impl Database {
    /// Makes the file in one step, so that an empty or half-made one can only be damage.
    pub(super) fn create(path: &Path) -> Result<()> {
        let draft = path.with_added_extension("new");
        files::remove(&draft)?;
        // Private, because any reader could lock the daemon out.
        fs::File::options()
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        let mut connection = Connection::open(&draft)?;
        connection.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; PRAGMA application_id = {APPLICATION_ID};"
        ))?;
        migrations::all().to_latest(&mut connection)?;
        files::remove(&journal_of(path))?;
        fs::rename(&draft, path)?;
        Ok(files::sync_folder_of(path)?)
    }

    /// Opens a file that exists, and refuses one that is damaged or from a newer release. An older
    /// one stays as it is until the first write, so that a read-only disk does not hide it.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(Duration::from_secs(2))?;
        let number =
            |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
        let format = number("user_version")?;
        if number("application_id")? != APPLICATION_ID || format == 0 {
            bail!("it is not a gpunode state file");
        }
        if format > FORMAT {
            bail!(
                "it has format {format}, from a newer gpunode; this one reads up to format {FORMAT}"
            );
        }
        // EXTRA also syncs the folder, without which a power cut can undo the last commit.
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA cache_size = -256;")?;
        let damage: String =
            connection.pragma_query_value(None, "quick_check", |row| row.get(0))?;
        if damage != "ok" {
            bail!("it is corrupt: {damage}");
        }
        Ok(Self {
            connection,
            path: path.to_owned(),
            format,
            parts: BTreeMap::new(),
        })
    }

    pub(crate) fn state(&self) -> Result<Records> {
        let records = |parts| match self.format {
            FORMAT => Records::from_parts(parts),
            _ => stored::migrate_from_format_1(parts).and_then(Records::from_parts),
        };
        read_parts(&self.connection)
            .and_then(|parts| Ok(records(parts)?))
            .context("it is corrupt")
    }

    /// Brings the file up to this release's format, and keeps a copy to roll back to.
    fn migrate(&mut self) -> Result<()> {
        let copy = self
            .path
            .with_added_extension(format!("format-{}", self.format));
        let draft = copy.with_added_extension("new");
        fs::copy(&self.path, &draft).inspect_err(|_| drop(files::remove(&draft)))?;
        fs::File::open(&draft)?.sync_all()?;
        fs::rename(draft, copy)?;
        migrations::all().to_latest(&mut self.connection)?;
        self.format = FORMAT;
        Ok(())
    }

    /// Writes all of it, or none. Parts that a newer release has added stay as they are.
    pub(super) fn write(
        &mut self,
        state: &Records,
        events: &[Entry],
        results: &[TestResult],
    ) -> Result<()> {
        // SQLite opened it so because the disk was read-only, which it may no longer be.
        if self.connection.is_readonly("main")? {
            *self = Self::open(&self.path)?;
        }
        if self.format < FORMAT {
            self.migrate()?;
        }
        let parts = state.to_parts()?.into_iter();
        let parts = BTreeMap::from_iter(parts.map(|(part, json)| (part, json.to_string())));
        let transaction = self.connection.transaction()?;
        for (part, json) in parts
            .iter()
            .filter(|(part, json)| self.parts.get(*part) != Some(json))
        {
            transaction.execute("REPLACE INTO state VALUES (?1, ?2)", [part, json])?;
        }
        for entry in events {
            let row = params![entry.time.as_microsecond(), serde_json::to_string(entry)?];
            transaction.execute(
                "INSERT INTO events (microseconds, json) VALUES (?1, ?2)",
                row,
            )?;
            transaction.execute(
                "DELETE FROM events WHERE id <= last_insert_rowid() - ?1",
                [EVENTS_KEPT],
            )?;
        }
        for result in results {
            let (test, gpu, outcome) = (
                result.name.word(),
                result.subject.gpu.as_deref().unwrap_or_default(),
                result.outcome.word(),
            );
            let row = params![test, gpu, outcome, serde_json::to_string(result)?];
            transaction.execute(
                "INSERT INTO results (test, gpu, outcome, json) VALUES (?1, ?2, ?3, ?4)",
                row,
            )?;
            transaction.execute(
                "DELETE FROM results WHERE id IN (SELECT id FROM results WHERE test = ?1 AND gpu = ?2 AND outcome = ?3
                 ORDER BY id DESC LIMIT -1 OFFSET ?4)",
                params![test, gpu, outcome, RESULTS_KEPT],
            )?;
        }
        transaction.commit()?;
        self.parts = parts;
        Ok(())
    }

    /// Up to `limit` entries from `since` on whose id is above `after`, oldest first.
    pub(crate) fn events(&self, since: Timestamp, after: i64, limit: u32) -> Result<Vec<Entry>> {
        let query = "SELECT json_set(json, '$.id', id) FROM events WHERE microseconds >= ?1 AND id > ?2 ORDER BY id LIMIT ?3";
        self.rows(query, params![since.as_microsecond(), after, limit])
    }

    /// Every kept result with its series and evidence, oldest first.
    pub(crate) fn results(&self) -> Result<Vec<TestResult>> {
        self.rows("SELECT json FROM results ORDER BY id", [])
    }

    /// The kept passes of `tests` without series and evidence, oldest first.
    pub(crate) fn passes(&self, tests: &[Test]) -> Result<Vec<TestResult>> {
        let query = "SELECT json_remove(json, '$.series', '$.evidence') FROM results
                     WHERE outcome = ?1 AND test IN (SELECT value FROM json_each(?2)) ORDER BY id";
        self.rows(
            query,
            params![Outcome::Pass.word(), serde_json::to_string(tests)?],
        )
    }

    /// Passes over the rows that only a newer release can read.
    fn rows<T: DeserializeOwned>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare(query)?;
        let rows = statement.query_map(parameters, |row| row.get::<_, String>(0))?;
        let rows = rows.map(|json| Ok(serde_json::from_str(&json?).ok()));
        rows.filter_map(Result::transpose).collect()
    }
}

pub(super) fn journal_of(database: &Path) -> PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-journal");
    name.into()
}
