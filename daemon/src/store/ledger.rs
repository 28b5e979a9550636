//! The ledger's own SQLite file. Nothing in it keeps a node out, so it is apart from the state.

use std::{fs, os::unix::fs::OpenOptionsExt, path::Path};

use anyhow::{Result, ensure};
use gpunode_core::ledger::{
    Entry, JOBS_KEPT, Job, JobCounts, JobRow, KEPT_FOR, Served, Sign, Span, Surroundings, Tested,
    Weight,
};
use jiff::Timestamp;
use rusqlite::{Connection, Params, Transaction, params};
use serde::de::DeserializeOwned;

/// "GPUL".
const APPLICATION_ID: u32 = 0x4750_554c;
const FORMAT: u32 = 1;
/// Times are in microseconds. What has not ended has the greatest `until`. The node's `gpu` is empty.
const TABLES: &str = "
    CREATE TABLE jobs (key INTEGER PRIMARY KEY, id TEXT NOT NULL, start INTEGER NOT NULL, until INTEGER NOT NULL,
        number TEXT NOT NULL, array TEXT NOT NULL, uid INTEGER, user TEXT, failed INTEGER NOT NULL, length INTEGER,
        json TEXT NOT NULL, UNIQUE (id, start));
    CREATE INDEX jobs_by_length ON jobs (length);
    CREATE INDEX jobs_by_number ON jobs (number);
    CREATE INDEX jobs_by_array ON jobs (array) WHERE array != number;
    CREATE INDEX jobs_by_end ON jobs (until);
    CREATE TABLE uses (gpu TEXT, until INTEGER, job INTEGER, start INTEGER NOT NULL, uid INTEGER,
        PRIMARY KEY (gpu, until, job)) WITHOUT ROWID;
    CREATE TABLE signs (gpu TEXT NOT NULL, topic TEXT NOT NULL, start INTEGER NOT NULL, until INTEGER NOT NULL,
        json TEXT NOT NULL, UNIQUE (gpu, start, topic));
    CREATE INDEX signs_by_length ON signs (gpu, until - start);
    CREATE TABLE tests (gpu TEXT, start INTEGER, failed INTEGER NOT NULL, json TEXT NOT NULL,
        PRIMARY KEY (gpu, start)) WITHOUT ROWID;
    CREATE INDEX failures ON tests (gpu, start) WHERE failed;
    CREATE TABLE watched (start INTEGER PRIMARY KEY, until INTEGER NOT NULL);";
/// Of one job's signs and neighbours.
const ROWS_READ: u32 = 200;

pub struct Ledger(Connection);

impl Ledger {
    /// Makes the file if there is none.
    pub fn open(path: &Path) -> Result<Self> {
        fs::File::options()
            .append(true)
            .create(true)
            .mode(0o600)
            .open(path)?;
        let connection = Connection::open(path)?;
        connection.execute_batch("PRAGMA cache_size = -256;")?;
        let number =
            |pragma| connection.pragma_query_value(None, pragma, |row| row.get::<_, u32>(0));
        if number("page_count")? == 0 {
            connection.execute_batch(&format!(
                "BEGIN; PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT}; {TABLES} COMMIT;"
            ))?;
        }
        ensure!(
            number("application_id")? == APPLICATION_ID && number("user_version")? == FORMAT,
            Foreign
        );
        Ok(Self(connection))
    }

    /// Writes all of them, or none.
    pub fn write(&mut self, entries: &[Entry]) -> Result<()> {
        let transaction = self.0.transaction()?;
        for entry in entries {
            write(&transaction, entry)?;
        }
        Ok(transaction.commit()?)
    }

    /// Drops what is past the ledger's age or count.
    pub fn trim(&mut self, now: Timestamp) -> Result<()> {
        let oldest = now.as_microsecond() - KEPT_FOR.0.as_micros() as i64;
        let query = "SELECT max(?1, ifnull((SELECT until + 1 FROM jobs ORDER BY until DESC LIMIT 1 OFFSET ?2), ?1))";
        let transaction = self.0.transaction()?;
        let cut: i64 =
            transaction.query_row(query, params![oldest, JOBS_KEPT], |row| row.get(0))?;
        transaction.execute("DELETE FROM jobs WHERE until < ?1", [cut])?;
        transaction.execute("DELETE FROM uses WHERE until < ?1", [cut])?;
        // A job that stays keeps all that happened since its start, and the test before that.
        let query = "SELECT min(?1, ifnull(min(start), ?1)) FROM jobs";
        let cut: i64 = transaction.query_row(query, [cut], |row| row.get(0))?;
        for statement in [
            "DELETE FROM signs WHERE until < ?1",
            "DELETE FROM watched WHERE until < ?1",
            "DELETE FROM tests AS old WHERE start < ?1
             AND EXISTS (SELECT 1 FROM tests WHERE gpu = old.gpu AND start > old.start AND start <= ?1)",
        ] {
            transaction.execute(statement, [cut])?;
        }
        Ok(transaction.commit()?)
    }

    /// The latest `limit` jobs that answer to `typed`, newest first. With a `viewer`, only that user's.
    pub fn jobs_named(&self, typed: &str, viewer: Option<u32>, limit: usize) -> Result<Vec<Job>> {
        let mut statement = self.0.prepare(
            "SELECT json FROM jobs WHERE (number = ?1 OR (array = ?1 AND array != number)) AND (?2 IS NULL OR uid = ?2)
             ORDER BY start DESC",
        )?;
        let rows = statement.query_map(params![Job::number_in(typed), viewer], |row| {
            row.get::<_, String>(0)
        })?;
        let jobs = rows.map(|json| Ok(serde_json::from_str::<Job>(&json?)?));
        jobs.filter(|job| job.as_ref().map_or(true, |job| job.answers_to(typed)))
            .take(limit)
            .collect()
    }

    /// The jobs that had `gpu` within `span`.
    pub fn jobs_on(&self, gpu: &str, span: Span) -> Result<Vec<Job>> {
        // No job is longer than the longest, which spares the search all that came long after.
        let query = "SELECT json FROM jobs WHERE key IN (
                SELECT job FROM uses WHERE gpu = ?1 AND start <= ?3
                    AND until BETWEEN ?2 AND ?3 + (SELECT ifnull(max(length), 0) FROM jobs)
                UNION ALL SELECT job FROM uses WHERE gpu = ?1 AND start <= ?3 AND until = ?4)
            ORDER BY start DESC LIMIT ?5";
        let [from, to, never] = [span.from, span.to, Timestamp::MAX].map(Timestamp::as_microsecond);
        self.rows(query, params![gpu, from, to, never, ROWS_READ])
    }

    pub fn surroundings(&self, job: &Job) -> Result<Surroundings> {
        let (from, to) = (job.start.as_microsecond(), job.span().to.as_microsecond());
        let mut around = Surroundings::default();
        let signs_of = |gpu: &str| {
            // No sign is longer than the longest, which spares the search all that came long before.
            let query = "SELECT json FROM signs WHERE gpu = ?1 AND until >= ?2 AND start BETWEEN
                         ?2 - (SELECT until - start FROM signs WHERE gpu = ?1 ORDER BY 1 DESC LIMIT 1) AND ?3
                         ORDER BY json ->> 'weight' NOT IN ('hardware', 'doubt', 'lost') LIMIT ?4";
            self.rows(query, params![gpu, from, to, ROWS_READ])
        };
        around.signs = signs_of("")?;
        for gpu in job.gpus.iter().map(|card| &card.uuid) {
            let signs: Vec<Sign> = signs_of(gpu)?;
            let tests = |rest: &str, time: i64| {
                self.rows::<Tested>(
                    &format!("SELECT json FROM tests {rest}"),
                    params![gpu, time],
                )
            };
            let after = tests("WHERE gpu = ?1 AND start >= ?2 ORDER BY start LIMIT 1", to)?;
            // The other jobs matter only to a sign or a failure.
            let failure = after.iter().filter(|test| test.failure.is_some());
            let weighty = signs
                .iter()
                .filter(|sign| sign.weight > Weight::Remark || sign.owner.uid.is_some());
            let mut spans = Vec::from_iter(weighty.map(|sign| sign.span));
            spans.extend(failure.map(|test| Span {
                from: job.start,
                to: test.began,
            }));
            spans.dedup();
            for span in spans {
                for other in self.jobs_on(gpu, span)? {
                    if other != *job && !around.others.contains(&other) {
                        around.others.push(other);
                    }
                }
            }
            around.signs.extend(signs);
            around.tests.extend(after);
            around.tests.extend(tests(
                "WHERE gpu = ?1 AND start <= ?2 ORDER BY start DESC LIMIT 1",
                from,
            )?);
            around
                .tests
                .extend(tests("INDEXED BY failures WHERE gpu = ?1 AND start >= ?2 AND failed ORDER BY start LIMIT 50", to)?);
        }
        let mut watched = self
            .0
            .prepare("SELECT start, until FROM watched WHERE start <= ?2 AND until >= ?1")?;
        for row in watched.query_map([from, to], |row| Ok((row.get(0)?, row.get(1)?)))? {
            let (from, to) = row?;
            around.watched.push(Span {
                from: Timestamp::from_microsecond(from)?,
                to: Timestamp::from_microsecond(to)?,
            });
        }
        Ok(around)
    }

    /// Fills in the latest `limit` jobs. With a `viewer`, only that user's count.
    pub fn served(&self, asked: Served, viewer: Option<u32>, limit: u32) -> Result<Served> {
        let since = asked.last_passed.unwrap_or(Timestamp::MIN).as_microsecond();
        let uses = "FROM uses WHERE gpu = ?1 AND until > ?2 AND (?3 IS NULL OR uid = ?3)";
        let all: u32 = (self.0).query_row(
            &format!("SELECT count(*) {uses}"),
            params![asked.gpu, since, viewer],
            |row| row.get(0),
        )?;
        let query = format!(
            "SELECT json FROM (SELECT job {uses} ORDER BY until DESC LIMIT ?4) JOIN jobs ON key = job ORDER BY start"
        );
        let jobs: Vec<Job> = self.rows(&query, params![asked.gpu, since, viewer, limit])?;
        Ok(Served {
            jobs: jobs.iter().map(JobRow::from).collect(),
            left_out: all.saturating_sub(limit),
            ..asked
        })
    }

    /// Of the jobs that ended within `span`.
    pub fn counts(&self, span: Span) -> Result<JobCounts> {
        let query = "SELECT count(*), ifnull(sum(failed), 0), count(DISTINCT ifnull(uid, user)),
                     count(DISTINCT iif(failed, ifnull(uid, user), NULL)) FROM jobs WHERE until BETWEEN ?1 AND ?2 AND until < ?3";
        let times = [span.from, span.to, Timestamp::MAX].map(Timestamp::as_microsecond);
        Ok(self.0.query_row(query, times, |row| {
            Ok(JobCounts {
                jobs: row.get(0)?,
                failed_jobs: row.get(1)?,
                users: row.get(2)?,
                users_with_failed_jobs: row.get(3)?,
            })
        })?)
    }

    fn rows<T: DeserializeOwned>(&self, query: &str, parameters: impl Params) -> Result<Vec<T>> {
        let mut statement = self.0.prepare(query)?;
        let rows = statement.query_map(parameters, |row| row.get::<_, String>(0))?;
        rows.map(|json| Ok(serde_json::from_str(&json?)?)).collect()
    }
}

#[derive(Debug, thiserror::Error)]
#[error("it is no ledger that this release can read")]
struct Foreign;

/// Whether `error` says that the file itself is of no use, and not that the disk is full.
pub(crate) fn is_damage(error: &anyhow::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    let code = error
        .downcast_ref()
        .and_then(rusqlite::Error::sqlite_error_code);
    error.is::<Foreign>() || matches!(code, Some(DatabaseCorrupt | NotADatabase))
}

fn write(transaction: &Transaction<'_>, entry: &Entry) -> Result<()> {
    let run = |statement: &str, values: &[&dyn rusqlite::ToSql]| {
        transaction.prepare_cached(statement)?.execute(values)
    };
    let ends = |span: Span| (span.from.as_microsecond(), span.to.as_microsecond());
    match entry {
        Entry::Job(job) => {
            let ((start, until), [number, array]) = (ends(job.span()), job.numbers());
            let statement = "INSERT INTO jobs VALUES (NULL, ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10) ON CONFLICT DO UPDATE
                SET until = excluded.until, failed = excluded.failed, length = excluded.length, json = excluded.json RETURNING key";
            let row = params![
                job.id,
                start,
                until,
                number,
                array,
                job.uid,
                job.user,
                job.ending.is_failure(),
                job.end.map(|_| until - start),
                serde_json::to_string(job)?
            ];
            let key: i64 = transaction
                .prepare_cached(statement)?
                .query_row(row, |row| row.get(0))?;
            for card in &job.gpus {
                run(
                    "DELETE FROM uses WHERE gpu = ?1 AND until >= ?2 AND job = ?3",
                    params![card.uuid, start, key],
                )?;
                run(
                    "INSERT INTO uses VALUES (?1, ?2, ?3, ?4, ?5)",
                    params![card.uuid, until, key, start, job.uid],
                )?;
            }
        }
        Entry::Sign(sign) => {
            let ((start, until), gpu) = (ends(sign.span), sign.gpu.as_deref().unwrap_or_default());
            run(
                "REPLACE INTO signs VALUES (?1, ?2, ?3, ?4, ?5)",
                params![gpu, sign.topic, start, until, serde_json::to_string(sign)?],
            )?;
        }
        Entry::Tested(test) => {
            let row = params![
                test.gpu,
                test.began.as_microsecond(),
                test.failure.is_some(),
                serde_json::to_string(test)?
            ];
            run("REPLACE INTO tests VALUES (?1, ?2, ?3, ?4)", row)?;
        }
        Entry::Watched(span) => {
            let (start, until) = ends(*span);
            run(
                "REPLACE INTO watched VALUES (?1, ?2)",
                params![start, until],
            )?;
        }
    }
    Ok(())
}
