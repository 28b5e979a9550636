//! Ends what a worker's programs leave behind, even outside their process group.

use std::{fs, io, time::Duration};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, set_child_subreaper, wait};

use crate::os::command::wait_until;

/// Makes the orphans of this worker's programs its own children.
pub(crate) fn adopt() -> io::Result<()> {
    Ok(set_child_subreaper(Some(getpid()))?)
}

/// Kills and reaps every descendant of this worker. Says whether all had gone within `limit`.
pub(crate) fn end(limit: Duration) -> bool {
    wait_until(limit, || {
        while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {}
        !kill_children()
    })
}

/// Whether `pid` is this worker or one of its descendants.
pub(crate) fn is_ours(pid: u32) -> bool {
    let pid = pid.try_into().ok().and_then(Pid::from_raw);
    let descends = || std::iter::successors(pid, |&pid| parent_of(pid)).any(|pid| pid == getpid());
    // An ancestor that ends during the first walk breaks the chain.
    descends() || descends()
}

fn parent_of(pid: Pid) -> Option<Pid> {
    // A process's name need not be UTF-8.
    let status = fs::read(format!("/proc/{}/status", pid.as_raw_nonzero())).ok()?;
    let status = String::from_utf8_lossy(&status);
    let parent = status.lines().find_map(|line| line.strip_prefix("PPid:"))?;
    Pid::from_raw(parent.trim().parse().ok()?)
}

/// Says whether there were any.
fn kill_children() -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    processes
        .filter_map(|process| Pid::from_raw(process.file_name().to_str()?.parse().ok()?))
        .filter(|&pid| parent_of(pid) == Some(getpid()))
        .filter(|&pid| kill_process(pid, Signal::KILL).is_ok())
        .count()
        > 0
}
