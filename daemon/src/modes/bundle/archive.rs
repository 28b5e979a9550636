//! The `.tar.gz` file. It has its name only once it is whole, and only its owner can ever read it.

use std::{
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use flate2::{Compression, write::GzEncoder};
use jiff::Timestamp;
use tempfile::NamedTempFile;

use super::Part;

pub struct Archive {
    path: PathBuf,
    draft: NamedTempFile,
}

impl Archive {
    /// Fails at once, rather than after minutes of collecting, if `path` is taken or out of reach.
    pub fn create(path: &Path) -> io::Result<Self> {
        if path.symlink_metadata().is_ok() {
            return Err(io::Error::new(
                ErrorKind::AlreadyExists,
                "it exists already",
            ));
        }
        let folder = std::path::absolute(path)?.with_file_name("");
        Ok(Self {
            path: path.to_owned(),
            draft: NamedTempFile::with_prefix_in(".gpunode-bundle-", folder)?,
        })
    }

    /// Writes the parts that hold anything, all in the one `folder`.
    pub fn finish(self, folder: &str, time: Timestamp, parts: &[Part]) -> io::Result<()> {
        let mut tar = tar::Builder::new(GzEncoder::new(self.draft, Compression::default()));
        for part in parts.iter().filter(|part| !part.contents.is_empty()) {
            let mut header = tar::Header::new_gnu();
            header.set_size(part.contents.len() as u64);
            header.set_mode(0o600);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(time.as_second().max(0).cast_unsigned());
            let name = format!("{folder}/{}", part.name);
            tar.append_data(&mut header, name, part.contents.as_slice())?;
        }
        let draft = tar.into_inner()?.finish()?;
        // The next step is often a reboot.
        draft.as_file().sync_all()?;
        draft.persist_noclobber(self.path)?;
        Ok(())
    }
}
