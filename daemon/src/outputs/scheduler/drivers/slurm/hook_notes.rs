//! The notes that Slurm's hooks leave for the daemon.

use std::{fs, io, path::PathBuf};

use gpunode_core::{
    config::Paths,
    scheduler::{is_node_name, slurm::Refusal},
};

use crate::os::{
    clock,
    files::{self, make_folder},
};

/// It outlives a reboot, as the drain that it explains does.
fn refusal_file(paths: &Paths) -> PathBuf {
    paths.state_dir.join("prolog-refused")
}

fn name_file(paths: &Paths) -> PathBuf {
    paths.runtime_dir.join("slurm-node-name")
}

pub(crate) fn note_refusal(paths: &Paths) -> io::Result<()> {
    make_folder(&paths.state_dir)?;
    // Its time is all that counts, and an empty file needs no room on a full disk.
    let now = clock::now().wall.try_into().map_err(io::Error::other)?;
    fs::File::create(refusal_file(paths))?.set_modified(now)
}

pub(crate) fn last_refusal(paths: &Paths) -> Option<Refusal> {
    let modified = fs::metadata(refusal_file(paths)).ok()?.modified().ok()?;
    modified.try_into().ok().map(Refusal)
}

pub(super) fn forget_refusal(paths: &Paths) {
    let _ = files::remove(&refusal_file(paths));
}

/// Passes on the name that slurmd gives its hooks. Only it knows what `slurmd -N` said.
pub(crate) fn note_node_name(paths: &Paths) -> io::Result<()> {
    match std::env::var("SLURMD_NODENAME") {
        Ok(name) if noted_node_name(paths).as_ref() != Some(&name) => {
            make_folder(&paths.runtime_dir)?;
            files::publish(&name_file(paths), name.as_bytes())
        }
        _ => Ok(()),
    }
}

pub(super) fn noted_node_name(paths: &Paths) -> Option<String> {
    fs::read_to_string(name_file(paths))
        .ok()
        .filter(|name| is_node_name(name))
}
