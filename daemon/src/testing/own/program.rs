//! Runs a site's command in this worker, digests its output, and leaves no process of it behind.

use std::{
    io::{self, Read},
    os::unix::process::CommandExt,
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
    thread,
    time::{Duration, Instant},
};

use gpunode_core::{
    own::{Answer, Breakage, Execution, Program},
    text::shorten,
};
use rustix::process::{Pid, Signal};
use sha2::{Digest, Sha256};

use crate::{
    Stop,
    os::command::{Capture, has_exited, signal_group, wait_until},
    worker::orphans,
};

const SHELL: &str = "/bin/sh";
/// Leads the program's process group, and kills it when its input closes: if the worker is killed.
const GUARD: &str = "trap '' HUP INT TERM; read -r _; kill -KILL 0";
/// Between SIGTERM and SIGKILL. Killing a process in mid-call has wedged GPUs, so it is asked first.
const GRACE: Duration = Duration::from_secs(1);
/// A killed process can take seconds to give back a GPU's memory.
const TIME_TO_DIE: Duration = Duration::from_secs(20);

/// A program that `stop` has ended counts as timed out. It inherits the worker's environment,
/// which is clean already.
pub(super) fn run(program: &Program, folder: &Path, stop: &Stop) -> io::Result<Execution> {
    orphans::adopt()?;
    let guard = start_guard()?;
    let start = Instant::now();
    let mut shell = Command::new(SHELL)
        .args(["-c", &program.command])
        .current_dir(folder)
        .envs([("HOME", folder), ("TMPDIR", folder)])
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .process_group(Pid::from_child(&guard).as_raw_pid())
        .spawn()?;
    let stderr = Capture::start(shell.stderr.take());
    let stdout = shell.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
    let output = thread::spawn(move || digest(stdout));

    wait_until(program.timeout.0, || has_exited(&shell) || stop.requested());
    let (status, seconds) = (shell.try_wait()?, start.elapsed().as_secs_f64());
    if status.is_none() {
        signal_group(&guard, Signal::TERM);
        // The shell dies first, and the last of its children closes the output.
        wait_until(GRACE, || output.is_finished());
    }
    signal_group(&guard, Signal::KILL);
    if !(orphans::end(TIME_TO_DIE) && wait_until(TIME_TO_DIE, || output.is_finished())) {
        return Err(io::Error::other("one of its processes cannot be killed"));
    }
    let digest = output
        .join()
        .map_err(|_| io::Error::other("its output was lost"))??;
    let answer = match (status, digest) {
        (None, _) => Answer::Broke(Breakage::TimedOut),
        (Some(status), _) if !status.success() => Answer::Broke(failure(status, &stderr.finish())),
        (_, None) => Answer::Broke(Breakage::PrintedNothing),
        (_, Some(digest)) => Answer::Sha256(digest),
    };
    Ok(Execution { answer, seconds })
}

fn start_guard() -> io::Result<Child> {
    Command::new(SHELL)
        .args(["-c", GUARD])
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
}

/// `None` for blanks alone, which is what `echo $(missing-program)` prints.
fn digest(mut output: impl Read) -> io::Result<Option<String>> {
    let mut sink = Digester::default();
    io::copy(&mut output, &mut sink)?;
    Ok(sink
        .has_content
        .then(|| format!("{:x}", sink.hasher.finalize())))
}

#[derive(Default)]
struct Digester {
    hasher: Sha256,
    has_content: bool,
}

impl io::Write for Digester {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.has_content |= !bytes.trim_ascii().is_empty();
        self.hasher.update(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// A traceback ends with its cause.
fn failure(status: ExitStatus, stderr: &str) -> Breakage {
    Breakage::Failed(match stderr.trim_end().lines().next_back() {
        Some(last) => format!("{status}: {}", shorten(last.trim(), 200)),
        None => status.to_string(),
    })
}
