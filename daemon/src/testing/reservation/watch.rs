//! Tells the daemon what the prologs and epilogs have done.

use std::{io, mem::MaybeUninit, os::fd::OwnedFd, path::Path, thread, time::Duration};

use gpunode_core::{
    node::Event,
    scheduler::{Claim, Claims},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify::{self, CreateFlags, WatchFlags},
};
use tracing::warn;

use super::claims as files;
use crate::Context;
use crate::os::files::make_folder;

/// How often claims are checked for their age.
const SWEEP_EVERY: Timespec = Timespec {
    tv_sec: 60,
    tv_nsec: 0,
};
const RETRY_AFTER: Duration = Duration::from_secs(5);

/// The claims that stand now.
pub fn claims(context: &Context) -> Claims {
    let job = |claim: files::Claim| Claim {
        scheduler: claim.scheduler,
        job: claim.job,
        gpus: claim.gpus,
    };
    let mut jobs = Vec::from_iter(files::standing(context).into_iter().map(job));
    jobs.sort_by(|one, other| one.job.cmp(&other.job));
    Claims {
        prolog_seen: files::prolog_mark(&context.config.paths).exists(),
        jobs,
    }
}

/// Follows the claims for as long as the daemon runs: `Event::Claims` whenever they change, and
/// `Event::LookAgain` after an epilog.
pub(crate) fn watch(context: &Context, mut on_event: impl FnMut(Event)) {
    let folder = files::folder(&context.config.paths);
    let (mut notices, mut known, mut look_again, mut failing) = (None, None, false, false);
    loop {
        // Before the reading, so that no change falls between the two.
        let watched = subscribe(&mut notices, &folder);
        files::sweep(context);
        let current = claims(context);
        if known.as_ref() != Some(&current) {
            on_event(Event::Claims(known.insert(current).clone()));
        }
        if look_again {
            on_event(Event::LookAgain);
        }
        if let (Err(error), false) = (&watched, failing) {
            warn!("cannot watch {}: {error}", folder.display());
        }
        failing = watched.is_err();
        look_again = watched.map(wait).unwrap_or_else(|_| {
            thread::sleep(RETRY_AFTER);
            false
        });
    }
}

/// It also mends the watch if someone has removed the folder.
fn subscribe<'a>(notices: &'a mut Option<OwnedFd>, folder: &Path) -> io::Result<&'a OwnedFd> {
    let notices = match notices {
        Some(notices) => notices,
        None => notices.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
    };
    make_folder(folder)?;
    let changes = WatchFlags::MOVED_TO | WatchFlags::DELETE | WatchFlags::CLOSE_WRITE;
    inotify::add_watch(&*notices, folder, changes)?;
    Ok(notices)
}

/// Waits for a change or the next sweep, and says whether an epilog has asked for a look.
fn wait(notices: &OwnedFd) -> bool {
    let _ = poll(
        &mut [PollFd::new(notices, PollFlags::IN)],
        Some(&SWEEP_EVERY),
    );
    let mut buffer = [MaybeUninit::uninit(); 4096];
    let mut reader = inotify::Reader::new(notices, &mut buffer);
    let mut asked = false;
    while let Ok(notice) = reader.next() {
        asked |= notice
            .file_name()
            .is_some_and(|name| name.to_bytes() == files::LOOK_AGAIN.as_bytes());
    }
    asked
}
