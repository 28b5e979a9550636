//! The folder that compilers and sites' programs work in.

use std::{io, os::unix::fs::PermissionsExt};

use gpunode_core::toolchain::Settings;
use tempfile::TempDir;

use crate::worker::Account;

/// A fresh folder that only the ordinary account can enter. Dropping it removes it.
pub(crate) fn create(settings: &Settings) -> Result<TempDir, String> {
    let parent = settings.scratch_dir.clone();
    let parent = parent.unwrap_or_else(std::env::temp_dir);
    let create = || {
        let folder = tempfile::Builder::new()
            .prefix("gpunode-")
            .permissions(PermissionsExt::from_mode(0o700))
            .tempdir_in(&parent)?;
        if let Some(Account { uid, gid }) = Account::ordinary(None) {
            std::os::unix::fs::chown(folder.path(), Some(uid), Some(gid))?;
        }
        Ok(folder)
    };
    create().map_err(unusable)
}

/// A compiler that ran out of room is not to blame for failing.
pub(crate) fn check_room(compiler_output: &str) -> io::Result<()> {
    let complaints = ["No space left on device", "Disk quota exceeded"];
    match complaints.iter().find(|it| compiler_output.contains(*it)) {
        Some(complaint) => Err(io::Error::other(*complaint)),
        None => Ok(()),
    }
}

pub(crate) fn unusable(error: io::Error) -> String {
    format!("cannot use a scratch folder (see toolchain.scratch-dir): {error}")
}
