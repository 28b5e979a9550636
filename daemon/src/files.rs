//! Files that other programs read while the daemon writes them.

use std::{
    fs::{self, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
};

/// Replaces `path` in one step with a file that anyone can read.
pub(crate) fn publish(path: &Path, contents: &[u8]) -> io::Result<()> {
    // One fixed name, so that a kill leaves no litter behind.
    let draft = path.with_added_extension("new");
    remove(&draft)?;
    let mut file = fs::File::create_new(&draft)?;
    file.set_permissions(Permissions::from_mode(0o644))?;
    file.write_all(contents)?;
    fs::rename(draft, path)
}

/// Removes `path` if it is there.
pub(crate) fn remove(path: &Path) -> io::Result<()> {
    match fs::remove_file(path) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
        _ => Ok(()),
    }
}
