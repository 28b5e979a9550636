//! Files that pass between nodes over NFS or Lustre, with no locks and no regard to their times.

use std::{
    fs::{self, File},
    io,
    path::Path,
};

use anyhow::{Context, Result};
use serde::{Serialize, de::DeserializeOwned};

/// `None` while the file is not there, or the server does not give it.
pub(super) fn read<T: DeserializeOwned>(file: &Path) -> Option<T> {
    refresh(file.parent()?);
    crate::os::files::read_json(file)
}

/// An NFS client remembers for up to a minute that a name was missing. Opening its folder makes
/// the client ask the server whether the folder has changed.
pub(super) fn refresh(folder: &Path) {
    let _ = File::open(folder);
}

pub(super) fn names_in(folder: &Path) -> Vec<String> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    entries
        .filter_map(|entry| entry.file_name().into_string().ok())
        .collect()
}

/// Replaces `file` in one step. The draft is closed first, which is when NFS sends it.
pub(super) fn write(file: &Path, value: &impl Serialize) -> Result<()> {
    let draft = file.with_file_name(draft_name());
    (fill(&draft, value).and_then(|()| fs::rename(&draft, file)))
        .with_context(|| format!("cannot write {}", file.display()))
}

/// For a file that nobody else can see yet.
pub(super) fn fill(file: &Path, value: &impl Serialize) -> io::Result<()> {
    fs::write(file, serde_json::to_vec(value)?)
}

/// Makes `folder` with all that `furnish` puts in it, unless another node has made it. A rename
/// cannot replace a folder that has files, so of several nodes that try, exactly one succeeds.
///
/// NFS may report failure for a rename that it did, so the caller reads the folder to learn who won.
pub(super) fn make_once(
    folder: &Path,
    furnish: impl FnOnce(&Path) -> io::Result<()>,
) -> Result<()> {
    let draft = folder.with_file_name(draft_name());
    let made = fs::create_dir(&draft)
        .and_then(|()| furnish(&draft))
        .and_then(|()| fs::rename(&draft, folder));
    if made.is_err() {
        let _ = fs::remove_dir_all(&draft);
        folder.parent().into_iter().for_each(refresh);
    }
    made.or_else(|error| if folder.is_dir() { Ok(()) } else { Err(error) })
        .with_context(|| format!("cannot make {}", folder.display()))
}

fn draft_name() -> String {
    format!(".draft-{:016x}", fastrand::u64(..))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::threads::all_at_once;

    #[test]
    fn all_who_race_to_make_a_folder_find_the_same_winner() {
        let parent = tempfile::tempdir().unwrap();
        let folder = &parent.path().join("step");
        let winners = all_at_once(0..16, |racer: u32| {
            make_once(folder, |draft| fill(&draft.join("maker"), &racer)).unwrap();
            read::<u32>(&folder.join("maker")).unwrap()
        });
        assert!(winners.iter().all(|winner| *winner == winners[0]));
        assert_eq!(names_in(parent.path()), ["step"]);
    }
}
