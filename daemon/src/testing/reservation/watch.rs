//! Tells the daemon what the prologs and epilogs have done.

use std::{fs, io, mem::MaybeUninit, os::fd::OwnedFd, thread, time::Duration};

use gpunode_core::{
    config::Paths,
    node::Event,
    scheduler::{Claim, Claims},
};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify::{self, CreateFlags, WatchFlags},
};
use tracing::warn;

use super::{claims as files, notes};
use crate::{
    Context,
    os::{files::make_folder, users::uid_of},
};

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

/// Follows the claims for as long as the daemon runs: `Event::Claims` whenever they change,
/// `Event::Job` for each note, and `Event::LookAgain` after an epilog that wrote none. A note is
/// removed once `on_event` has returned.
pub(crate) fn watch(context: &Context, mut on_event: impl FnMut(Event)) {
    let folder = files::folder(&context.config.paths);
    let (mut notices, mut known, mut look_again, mut failing) = (None, None, false, false);
    loop {
        // Before the reading, so that no change falls between the two.
        let watched = subscribe(&mut notices, &context.config.paths);
        files::sweep(context);
        // Before the claims, so that those are no older than any note.
        let unread = notes::unread(&context.config.paths);
        let current = claims(context);
        if known.as_ref() != Some(&current) {
            on_event(Event::Claims(known.insert(current).clone()));
        }
        for (file, note) in unread {
            if let Some(mut note) = note {
                note.job.uid = note.job.uid.or_else(|| uid_of(note.job.user.as_ref()?));
                on_event(Event::Job(Box::new(note)));
            }
            let _ = fs::remove_file(file);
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
fn subscribe<'a>(notices: &'a mut Option<OwnedFd>, paths: &Paths) -> io::Result<&'a OwnedFd> {
    let notices = match notices {
        Some(notices) => notices,
        None => notices.insert(inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?),
    };
    make_folder(&files::folder(paths))?;
    let changes = WatchFlags::MOVED_TO | WatchFlags::DELETE | WatchFlags::CLOSE_WRITE;
    inotify::add_watch(&*notices, files::folder(paths), changes)?;
    notes::make_folder(paths)?;
    inotify::add_watch(&*notices, notes::folder(paths), WatchFlags::MOVED_TO)?;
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
