//! The state as it grows while the state file is damaged. It is kept apart from that file, which
//! may yet be restored.

use std::{
    fs, io,
    path::{Path, PathBuf},
};

use gpunode_core::{config::Paths, node::Stored};

use crate::os::files;

const NAME: &str = "interim-state.json";

pub(super) struct Interim {
    lasting: PathBuf,
    /// For when the disk takes no writes either.
    until_reboot: PathBuf,
    /// What `lasting` holds, so that an unchanged state is not written again.
    written: Option<Stored>,
}

impl Interim {
    pub(super) fn new(paths: &Paths) -> Self {
        Self {
            lasting: paths.state_dir.join(NAME),
            until_reboot: paths.runtime_dir.join(NAME),
            written: None,
        }
    }

    pub(super) fn read(&self) -> Option<Stored> {
        super::read_state(&self.until_reboot).or_else(|| super::read_state(&self.lasting))
    }

    pub(super) fn write(&mut self, state: &Stored) -> io::Result<()> {
        if self.written.as_ref() == Some(state) {
            return Ok(());
        }
        self.written = None;
        let json = serde_json::to_vec(state)?;
        if publish_durably(&self.lasting, &json).is_err() {
            return files::publish(&self.until_reboot, &json);
        }
        self.written = Some(state.clone());
        files::remove(&self.until_reboot)
    }

    pub(super) fn outlives_reboot(&self) -> bool {
        self.written.is_some()
    }

    pub(super) fn remove(&mut self) -> io::Result<()> {
        self.written = None;
        files::remove(&self.until_reboot).and(files::remove(&self.lasting))
    }
}

fn publish_durably(path: &Path, contents: &[u8]) -> io::Result<()> {
    files::publish(path, contents)?;
    fs::File::open(path)?.sync_all()?;
    fs::File::open(path.with_file_name("."))?.sync_all()
}
