//! What is mounted on the node. Reading the table touches no file system, so it never hangs.

use std::{fs, path::Path};

use gpunode_core::host::Listing;

use crate::platform::Platform;

/// The service's sandbox has mounts of its own, and makes others read-only, so the table is that of
/// PID 1. A user from whom that is hidden is in no such sandbox.
const TABLES: [&str; 2] = ["/proc/1/mounts", "/proc/mounts"];

/// One for each of `paths`; `None` if there is no table.
pub(super) fn listings(platform: &dyn Platform, paths: &[String]) -> Option<Vec<Listing>> {
    if paths.is_empty() {
        return Some(Vec::new());
    }
    let table = (TABLES.iter()).find_map(|table| fs::read(platform.path(table)).ok())?;
    let table = String::from_utf8_lossy(&table);
    Some(paths.iter().map(|path| listing(&table, path)).collect())
}

fn listing(table: &str, path: &str) -> Listing {
    // The table writes these characters in octal.
    let path = path.replace('\\', r"\134").replace(' ', r"\040");
    let path = Path::new(&path);
    let entries = table.lines().filter_map(|line| {
        let mut fields = line.split(' ').skip(1);
        Some((Path::new(fields.next()?), fields.next()?, fields.next()?))
    });
    // Of several at one place, this gives the last, which hides the others.
    let nearest = (entries.filter(|(place, ..)| path.starts_with(place)))
        .max_by_key(|(place, ..)| place.components().count());
    // After an error, a recent ext4 refuses writes but goes on saying `rw`.
    let refuses_writes = |option: &str| ["ro", "emergency_ro", "shutdown"].contains(&option);
    match nearest {
        Some((_, "autofs", _)) => Listing::OnDemand,
        Some((place, _, options)) if place == path => {
            match options.split(',').any(refuses_writes) {
                true => Listing::ReadOnly,
                false => Listing::Writable,
            }
        }
        _ => Listing::Absent,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_topmost_mount_at_a_path_counts() {
        let table = "/dev/sda1 / ext4 rw,errors=remount-ro 0 0
systemd-1 /home autofs rw 0 0
nas:/home /home nfs4 ro,vers=4.2 0 0
auto.net /net autofs rw 0 0
/dev/sdb /my\\040data ext4 rw 0 0
/dev/sdc /local ext4 rw,emergency_ro 0 0
";
        for (path, expected) in [
            ("/", Listing::Writable),
            ("/home/", Listing::ReadOnly),
            ("/home/alice", Listing::Absent),
            ("/net/apps", Listing::OnDemand),
            ("/network", Listing::Absent),
            ("/my data", Listing::Writable),
            ("/local", Listing::ReadOnly),
        ] {
            assert_eq!(listing(table, path), expected, "{path}");
        }
    }
}
