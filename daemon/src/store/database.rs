//! The SQLite file: the state in named JSON parts, the history, and past test results.

use std::{collections::BTreeMap, fs, os::unix::fs::OpenOptionsExt, path::Path, time::Duration};

use anyhow::{Context, Result, bail};
use gpunode_core::{finding::Outcome, history::Entry, node::Stored, run::TestResult};
use jiff::Timestamp;
use rusqlite::{Connection, OpenFlags, Params, params};
use serde::de::DeserializeOwned;

use crate::os::files;

/// "GPUN", which tells this file from any other database.
const APPLICATION_ID: i32 = 0x4750_554e;
const FORMAT: i32 = 1;
const SCHEMA: &str = "
    CREATE TABLE state (part TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, microseconds INTEGER NOT NULL, json TEXT NOT NULL);
    CREATE TABLE results (id INTEGER PRIMARY KEY, test TEXT NOT NULL, gpu TEXT NOT NULL, outcome TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX results_by_subject ON results (test, gpu, outcome);";

const EVENTS_KEPT: i64 = 20_000;
/// For each test, GPU and outcome, so that hourly passes cannot push out a failure's evidence.
const RESULTS_KEPT: i64 = 10;

pub(crate) struct Database {
    connection: Connection,
    /// What the file holds, so that only changed parts are written.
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
        Connection::open(&draft)?.execute_batch(&format!(
            "PRAGMA journal_mode = OFF; BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {SCHEMA} COMMIT;"
        ))?;
        files::remove(&journal_of(path))?;
        fs::rename(&draft, path)?;
        Ok(fs::File::open(path.with_file_name("."))?.sync_all()?)
    }

    /// Opens a file that exists, and refuses one that is damaged or from a newer release.
    pub(crate) fn open(path: &Path) -> Result<Self> {
        let connection = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        connection.busy_timeout(Duration::from_secs(2))?;
        let number =
            |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, i32>(0));
        if number("application_id")? != APPLICATION_ID {
            bail!("it is not a gpunode state file");
        }
        match number("user_version")? {
            FORMAT => {}
            other => {
                bail!("it has format {other}, from a newer gpunode; this one reads format {FORMAT}")
            }
        }
        // EXTRA also syncs the folder, without which a power cut can undo the last commit.
        connection.execute_batch("PRAGMA synchronous = EXTRA; PRAGMA cache_size = -256;")?;
        let damage: String =
            connection.pragma_query_value(None, "quick_check", |row| row.get(0))?;
        if damage != "ok" {
            bail!("it is corrupt: {damage}");
        }
        let parts = connection
            .prepare("SELECT part, json FROM state")?
            .query_map([], |row| Ok((row.get(0)?, row.get(1)?)))?
            .collect::<Result<_, _>>()?;
        Ok(Self { connection, parts })
    }

    pub(crate) fn state(&self) -> Result<Stored> {
        let parts = self
            .parts
            .iter()
            .map(|(part, json)| Ok((part.clone(), serde_json::from_str(json)?)));
        let whole = parts
            .collect::<Result<serde_json::Map<_, _>>>()
            .and_then(|parts| Ok(serde_json::from_value(parts.into())?));
        whole.context("it is corrupt")
    }

    /// Writes all of it, or none.
    pub(super) fn write(
        &mut self,
        state: &Stored,
        events: &[Entry],
        results: &[TestResult],
    ) -> Result<()> {
        let parts: BTreeMap<String, serde_json::Value> =
            serde_json::from_value(serde_json::to_value(state)?)?;
        let parts: BTreeMap<String, String> = parts
            .into_iter()
            .map(|(part, value)| (part, value.to_string()))
            .collect();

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
    pub(crate) fn passes(
        &self,
        tests: &[gpunode_core::catalogue::Test],
    ) -> Result<Vec<TestResult>> {
        let query = "SELECT json_remove(json, '$.series', '$.evidence') FROM results
                     WHERE outcome = ?1 AND test IN (SELECT value FROM json_each(?2)) ORDER BY id";
        self.rows(
            query,
            params![Outcome::Pass.word(), serde_json::to_string(tests)?],
        )
    }

    fn rows<T: DeserializeOwned>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>> {
        let mut statement = self.connection.prepare(query)?;
        statement
            .query_map(parameters, |row| row.get::<_, String>(0))?
            .map(|json| Ok(serde_json::from_str(&json?)?))
            .collect()
    }
}

pub(super) fn journal_of(database: &Path) -> std::path::PathBuf {
    let mut name = database.as_os_str().to_owned();
    name.push("-journal");
    name.into()
}
