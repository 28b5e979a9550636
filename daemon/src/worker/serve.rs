//! The worker's side.

use std::{
    fs::File,
    io::{self, Write},
    marker::PhantomData,
    process::ExitCode,
    sync::{Mutex, PoisonError},
    thread,
    time::Duration,
};

use anyhow::{Context as _, Result};
use rustix::process::{Signal, getpid, kill_process};
use serde::Serialize;

use super::{Order, PROGRAM_NAME, Task};
use crate::{Stop, platform::Platform};

/// How long a worker may outlive a supervisor that can no longer kill it.
const ORPHAN_GRACE: Duration = Duration::from_secs(5);

/// A task's line in the table of tasks.
pub(crate) struct Entry {
    name: &'static str,
    serve: fn(&dyn Platform) -> Result<()>,
}

impl Entry {
    pub(crate) const fn of<T: Task>() -> Self {
        Self {
            name: T::NAME,
            serve: serve::<T>,
        }
    }
}

/// A running task's connection to its supervisor.
pub(crate) struct Link<U> {
    output: Mutex<File>,
    pub stop: Stop,
    update: PhantomData<fn(U)>,
}

impl<U: Serialize> Link<U> {
    pub(crate) fn send(&self, update: &U) {
        let sent = serde_json::to_vec(update)
            .map_err(io::Error::from)
            .and_then(|mut line| {
                line.push(b'\n');
                self.output
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .write_all(&line)
            });
        if sent.is_err() {
            self.stop.request();
        }
    }
}

/// If this process was started as a worker, does the one of `tasks` that it was started for.
pub(crate) fn serve_if_worker(platform: &dyn Platform, tasks: &[&[Entry]]) -> Option<ExitCode> {
    let mut arguments = std::env::args_os();
    arguments.next().filter(|program| program == PROGRAM_NAME)?;
    let name = arguments.next()?;
    let entry = tasks
        .iter()
        .copied()
        .flatten()
        .find(|entry| name == entry.name)?;
    Some(match (entry.serve)(platform) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    })
}

fn serve<T: Task>(platform: &dyn Platform) -> Result<()> {
    // Whatever a library prints must not land among the updates.
    let output = rustix::io::fcntl_dupfd_cloexec(io::stdout(), 3)?;
    rustix::stdio::dup2_stdout(io::stderr())?;
    rustix::thread::set_name(c"gpunode-worker")?;

    let mut line = String::new();
    io::stdin().read_line(&mut line)?;
    let order: Order<T> = serde_json::from_str(&line).context("cannot read the task")?;
    // Keeps libcuda from mending the node through the setuid nvidia-modprobe, which hides faults.
    rustix::thread::set_no_new_privs(true)?;
    if let Some(account) = order.account {
        account.assume().context("cannot become an ordinary user")?;
    }

    let link = Link {
        output: Mutex::new(output.into()),
        stop: Stop::default(),
        update: PhantomData,
    };
    link.stop.request_on_signals()?;
    let stop = link.stop.clone();
    thread::spawn(move || {
        let _ = io::copy(&mut io::stdin(), &mut io::sink());
        stop.request();
        thread::sleep(ORPHAN_GRACE);
        kill_process(getpid(), Signal::KILL)
    });
    order.task.run(platform, &link);
    Ok(())
}
