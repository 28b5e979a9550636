//! The formats of the state file, each made from the one before it.

use gpunode_core::stored::{self, Parts};
use rusqlite::{Connection, Transaction};
use rusqlite_migration::{HookError, HookResult, M, Migrations};

const TABLES: &str = "
    CREATE TABLE state (part TEXT PRIMARY KEY, json TEXT NOT NULL);
    CREATE TABLE events (id INTEGER PRIMARY KEY AUTOINCREMENT, microseconds INTEGER NOT NULL, json TEXT NOT NULL);
    CREATE TABLE results (id INTEGER PRIMARY KEY, test TEXT NOT NULL, gpu TEXT NOT NULL, outcome TEXT NOT NULL, json TEXT NOT NULL);
    CREATE INDEX results_by_subject ON results (test, gpu, outcome);";

/// A file's `user_version` is its format, and so the number of these that it has had.
pub(super) fn all() -> Migrations<'static> {
    Migrations::new(vec![M::up(TABLES), M::up_with_hook("", to_format_2)])
}

fn to_format_2(transaction: &Transaction<'_>) -> HookResult {
    let migrate = || -> anyhow::Result<()> {
        let parts = stored::migrate_from_format_1(read_parts(transaction)?)?;
        transaction.execute("DELETE FROM state", [])?;
        for (part, json) in parts {
            transaction.execute(
                "INSERT INTO state VALUES (?1, ?2)",
                [part, json.to_string()],
            )?;
        }
        Ok(())
    };
    migrate().map_err(|error| HookError::Hook(error.to_string()))
}

pub(super) fn read_parts(connection: &Connection) -> anyhow::Result<Parts> {
    let mut rows = connection.prepare("SELECT part, json FROM state")?;
    let rows = rows.query_map([], |row| Ok((row.get(0)?, row.get::<_, String>(1)?)))?;
    rows.map(|row| {
        let (part, json) = row?;
        Ok((part, serde_json::from_str(&json)?))
    })
    .collect()
}
