//! The unprivileged user that probes and compilers run as.

use std::{io, os::unix::fs::MetadataExt};

use nix::unistd::{self, Gid, Uid};
use serde::{Deserialize, Serialize};

use crate::platform::Platform;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Account {
    pub uid: u32,
    pub gid: u32,
}

impl Account {
    /// `nobody`, by number, since a name lookup can wait on a directory server.
    const NOBODY: u32 = 65534;

    /// `nobody`, in `group` if one is given. `None` unless this process is root: then it is
    /// ordinary already.
    pub(crate) fn ordinary(group: Option<u32>) -> Option<Self> {
        Uid::effective().is_root().then(|| Self {
            uid: Self::NOBODY,
            gid: group.unwrap_or(Self::NOBODY),
        })
    }

    /// As [`Self::ordinary`], in the group to which a site may keep its GPUs.
    pub(crate) fn gpu_user(platform: &dyn Platform) -> Option<Self> {
        let node = platform.path("/dev/nvidiactl").metadata().ok();
        let closed = node.filter(|node| node.mode() & 0o006 != 0o006);
        Self::ordinary(closed.map(|node| node.gid()))
    }

    /// Turns this whole process into the account, for good.
    pub(crate) fn assume(self) -> io::Result<()> {
        unistd::setgroups(&[])?;
        unistd::setgid(Gid::from_raw(self.gid))?;
        unistd::setuid(Uid::from_raw(self.uid))?;
        // Otherwise /proc/self stays root's, and cuInit fails when it names its threads.
        Ok(rustix::process::set_dumpable_behavior(
            rustix::process::DumpableBehavior::Dumpable,
        )?)
    }
}
