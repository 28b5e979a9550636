//! Where the driver keeps the machine code that it makes of the tests' kernels.
//!
//! It is a folder of this user's on the node itself. The driver's own choice is under the home
//! folder, which many nodes may share, and where our code would push out the user's.

use std::{
    ffi::OsString,
    fs::DirBuilder,
    os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt},
    path::{Path, PathBuf},
};

use rustix::process::geteuid;
use tempfile::TempDir;

const DISABLE: &str = "CUDA_CACHE_DISABLE";
const MOST_BYTES: u64 = 128 << 20;

pub(super) enum JitCache {
    Lasting(PathBuf),
    /// Even an empty cache lets the driver compile in several threads.
    ForOneWorker(TempDir),
    None,
}

impl JitCache {
    pub(super) fn within(parent: &Path) -> Self {
        let wanted = std::env::var_os(DISABLE).is_none_or(|value| value != "1");
        match wanted.then(|| private_folder(parent)).flatten() {
            Some(folder) => Self::Lasting(folder),
            None => tempfile::Builder::new()
                .prefix("gpunode-jit-")
                .permissions(PermissionsExt::from_mode(0o700))
                .tempdir_in(parent)
                .map_or(Self::None, Self::ForOneWorker),
        }
    }

    pub(super) fn environment(&self) -> Vec<(OsString, OsString)> {
        let folder = match self {
            Self::Lasting(folder) => folder,
            Self::ForOneWorker(folder) => folder.path(),
            Self::None => return vec![(DISABLE.into(), "1".into())],
        };
        vec![
            ("CUDA_CACHE_PATH".into(), folder.into()),
            ("CUDA_CACHE_MAXSIZE".into(), MOST_BYTES.to_string().into()),
        ]
    }
}

/// Whoever can write the cache chooses the code that runs, and anyone may have made this name first.
fn private_folder(parent: &Path) -> Option<PathBuf> {
    let user = geteuid().as_raw();
    let folder = parent.join(format!("gpunode-jit-{user}"));
    let _ = DirBuilder::new().mode(0o700).create(&folder);
    let found = folder.symlink_metadata().ok()?;
    (found.is_dir() && found.uid() == user && found.mode() & 0o077 == 0).then_some(folder)
}

#[cfg(test)]
mod tests {
    use std::{fs, os::unix::fs::symlink};

    use super::*;

    #[test]
    fn only_a_folder_that_nobody_else_can_write_is_used() {
        let parent = tempfile::tempdir().unwrap();
        let folder = private_folder(parent.path()).unwrap();
        assert_eq!(private_folder(parent.path()).as_ref(), Some(&folder));

        let elsewhere = parent.path().join("elsewhere");
        fs::rename(&folder, &elsewhere).unwrap();
        symlink(&elsewhere, &folder).unwrap();
        assert_eq!(private_folder(parent.path()), None);

        fs::remove_file(&folder).unwrap();
        fs::rename(&elsewhere, &folder).unwrap();
        fs::set_permissions(&folder, PermissionsExt::from_mode(0o777)).unwrap();
        assert_eq!(private_folder(parent.path()), None);
    }
}
