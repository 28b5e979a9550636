//! A locked file for each running test, which says what it holds. The lock ends with the process.
//!
//! A test holds an `fcntl` write lock on its file, and a prolog only asks whether it does. An
//! ordinary user cannot open the file for writing, and so cannot make a prolog wait. Anyone can
//! `flock` it, which asks the test to stop, just as using the GPU would.

use std::{
    fs::{self, File, Permissions, TryLockError},
    io::{self, ErrorKind, Write},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::PathBuf,
    time::Duration,
};

use gpunode_core::{config::Paths, scheduler::Allocation};
use rustix::{
    fs::{FlockOperation, fcntl_lock},
    process::{Flock, FlockType, fcntl_getlk},
};
use serde::{Deserialize, Serialize};

use super::{Listed, list};
use crate::os::files::{make_folder, read_json};
use crate::os::{command::wait_until, files};

fn folder(paths: &Paths) -> PathBuf {
    paths.runtime_dir.join("tests")
}

/// What a test keeps batch jobs from.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub(super) enum Scope {
    Gpus(Allocation),
    Node,
}

impl Scope {
    /// Whether the test has to give way to a job that has `gpus`, which may be none.
    pub(super) fn clashes_with(&self, gpus: &Allocation) -> bool {
        match self {
            Self::Gpus(tested) => tested.overlaps(gpus),
            Self::Node => true,
        }
    }
}

pub(super) struct TestLock {
    file: File,
    path: PathBuf,
}

impl TestLock {
    /// `None` for an ordinary user, and on a machine where neither daemon nor prolog has run.
    pub(super) fn take(paths: &Paths, scope: &Scope) -> io::Result<Option<Self>> {
        use ErrorKind::{NotFound, PermissionDenied, ReadOnlyFilesystem};
        match Self::create(paths, scope) {
            Err(error)
                if matches!(
                    error.kind(),
                    NotFound | PermissionDenied | ReadOnlyFilesystem
                ) =>
            {
                Ok(None)
            }
            created => created.map(Some),
        }
    }

    fn create(paths: &Paths, scope: &Scope) -> io::Result<Self> {
        make_folder(&folder(paths))?;
        let path = folder(paths).join(format!("{:016x}", fastrand::u64(..)));
        let draft = path.with_extension("new");
        let mut options = File::options();
        let file = options
            .write(true)
            .create_new(true)
            .mode(0o600)
            .open(&draft)?;
        let mut lock = Self { file, path: draft };
        // Nobody else can open it, or find it under its name, until it is locked.
        fcntl_lock(&lock.file, FlockOperation::NonBlockingLockExclusive)?;
        lock.file.write_all(&serde_json::to_vec(scope)?)?;
        lock.file.set_permissions(Permissions::from_mode(0o644))?;
        fs::rename(&lock.path, &path)?;
        lock.path = path;
        Ok(lock)
    }

    pub(super) fn is_asked_for(&self) -> bool {
        let probe = self.file.try_lock();
        let _ = self.file.unlock();
        matches!(probe, Err(TryLockError::WouldBlock))
    }
}

impl Drop for TestLock {
    fn drop(&mut self) {
        let _ = files::remove(&self.path);
    }
}

/// Asks the tests on `gpus`, and those of the whole node, to stop. Says whether all have ended
/// within `limit`; `None` if there were none.
pub(crate) fn end_tests(paths: &Paths, gpus: &Allocation, limit: Duration) -> Option<bool> {
    let mut tests = Vec::new();
    for Listed { path, .. } in list(&folder(paths)) {
        let Ok(file) = File::open(&path) else {
            continue;
        };
        if !is_running(&file) {
            // Its process was killed.
            let _ = files::remove(&path);
        } else if read_json(&path).is_none_or(|scope: Scope| scope.clashes_with(gpus)) {
            tests.push(file);
        }
    }
    let all_ended = || {
        tests.iter().for_each(|file| drop(file.try_lock_shared()));
        !tests.iter().any(is_running)
    };
    (!tests.is_empty()).then(|| wait_until(limit, all_ended))
}

fn is_running(file: &File) -> bool {
    // Only a write lock stands in the way of a read lock.
    matches!(
        fcntl_getlk(file, &Flock::from(FlockType::ReadLock)),
        Ok(Some(_))
    )
}
