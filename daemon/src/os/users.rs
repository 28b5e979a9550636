//! The names and homes of users.

use std::path::PathBuf;

use nix::unistd::{Uid, User};

/// The login name of `uid`, or the number where it has none.
pub(crate) fn user_name(uid: u32) -> String {
    User::from_uid(Uid::from_raw(uid))
        .ok()
        .flatten()
        .map_or_else(|| format!("uid {uid}"), |user| user.name)
}

/// From the user database, whatever HOME says.
pub(crate) fn own_home() -> Option<PathBuf> {
    Some(User::from_uid(Uid::current()).ok()??.dir)
}

pub(crate) fn uid_of(name: &str) -> Option<u32> {
    Some(User::from_name(name).ok()??.uid.as_raw())
}
