//! What earlier readings of Slurm showed, kept in files that the daemon and the health check share.
//!
//! Stale notes would disown our own drain, so a file that cannot be written is removed.

use std::{
    fs,
    path::{Path, PathBuf},
};

use gpunode_core::scheduler::slurm::{Notes, Registration};
use serde::{Deserialize, Serialize};

use crate::{
    Context,
    os::files::{self, make_folder, read_json},
};

#[derive(Serialize, Deserialize)]
pub(super) struct Saved {
    boot_id: Option<String>,
    pub notes: Notes,
    pub registration: Registration,
}

fn this_boots_file(context: &Context) -> PathBuf {
    context.config.paths.runtime_dir.join("slurm-notes.json")
}

/// It outlives a reboot, as the drain that it describes does.
fn lookalike_file(context: &Context) -> PathBuf {
    context.config.paths.state_dir.join("slurm-foreign-drain")
}

impl Saved {
    pub(super) fn load(context: &Context) -> Self {
        let boot_id = context.platform.boot_id().ok();
        read_json(&this_boots_file(context))
            .filter(|saved: &Self| saved.boot_id == boot_id)
            .unwrap_or_else(|| Self {
                boot_id,
                notes: Notes::after_boot(fs::read_to_string(lookalike_file(context)).ok()),
                registration: Registration::default(),
            })
    }

    /// `change` must run no command, or it would undo what another process has noted meanwhile.
    pub(super) fn update<T>(context: &Context, change: impl FnOnce(&mut Self) -> T) -> T {
        let mut saved = Self::load(context);
        let result = change(&mut saved);
        let json = serde_json::to_string(&saved).ok();
        replace(&this_boots_file(context), json.as_deref());
        replace(&lookalike_file(context), saved.notes.lookalike());
        result
    }
}

fn replace(path: &Path, text: Option<&str>) {
    let is_written = |text: &str| {
        fs::read_to_string(path).is_ok_and(|old| old == text)
            || (path.parent().map_or(Ok(()), make_folder))
                .and_then(|()| files::publish(path, text.as_bytes()))
                .is_ok()
    };
    if !text.is_some_and(is_written) {
        let _ = files::remove(path);
    }
}
