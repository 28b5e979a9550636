//! A file for each start and each end of a batch job, until the daemon has read it.
//!
//! The folder is closed to users, since notes say whose the jobs are.

use std::{
    fs::{self, DirBuilder},
    io,
    os::unix::fs::DirBuilderExt,
    path::PathBuf,
};

use gpunode_core::{config::Paths, ledger::Note};

use super::list;
use crate::os::{
    clock,
    files::{self, read_json},
};

/// For a daemon that stays away, as on a node that has only the hooks.
const MOST_UNREAD: usize = 2000;

pub(super) fn folder(paths: &Paths) -> PathBuf {
    paths.runtime_dir.join("job-notes")
}

pub(super) fn make_folder(paths: &Paths) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(folder(paths)) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// Names sort in the order in which they were made.
pub(crate) fn fresh_name() -> String {
    format!(
        "{:024}-{}",
        clock::now().uptime.as_nanos(),
        std::process::id()
    )
}

pub(crate) fn write(paths: &Paths, note: &Note, has_daemon: bool) -> io::Result<()> {
    if !has_daemon {
        make_folder(paths)?;
        if list(&folder(paths)).len() >= MOST_UNREAD {
            return Err(io::ErrorKind::StorageFull.into());
        }
    }
    files::publish(
        &folder(paths).join(fresh_name()),
        &serde_json::to_vec(note)?,
    )
}

/// Oldest first. A note that cannot be read is `None`.
pub(super) fn unread(paths: &Paths) -> Vec<(PathBuf, Option<Note>)> {
    let mut files = Vec::from_iter(list(&folder(paths)).into_iter().map(|file| file.path));
    files.sort();
    let read = |path: PathBuf| (read_json(&path), path);
    (files.into_iter().map(read))
        .map(|(note, path)| (path, note))
        .collect()
}

/// An epilog waits for as long as its ticket's file exists.
pub(crate) fn ticket_file(paths: &Paths, ticket: &str) -> PathBuf {
    folder(paths).join(format!("{ticket}.waits"))
}

pub(crate) fn end_epilog(paths: &Paths, ticket: &str) {
    let _ = fs::remove_file(ticket_file(paths, ticket));
}
