//! Runs the real daemon and client, each in its own process, on a simulated node.

use std::{
    fs::{self, File},
    io,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::{Child, Command, ExitStatus},
    thread,
    time::{Duration, Instant},
};

use gpunode_core::config::Paths;
use gpunoded::platform::Platform;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

use crate::node::{NODE_VARIABLE, SimNode};

/// Only a failing test waits this long.
const PATIENCE: Duration = Duration::from_secs(120);

/// A simulated node in a temporary folder, with the programs that run on it.
pub struct Stage {
    pub node: SimNode,
    pub paths: Paths,
    program: PathBuf,
    _folder: TempDir,
}

impl Stage {
    /// `program` is the `gpunode-sim` executable.
    pub fn new(program: &Path, gpus: usize) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("gpunode-sim-")
            .permissions(fs::Permissions::from_mode(0o755))
            .tempdir()?;
        let node = SimNode::create(folder.path(), gpus)?;
        let paths = Paths {
            state_dir: node.path("/var/lib/gpunode"),
            runtime_dir: node.path("/run/gpunode"),
        };
        let stage = Self {
            node,
            paths,
            program: program.to_owned(),
            _folder: folder,
        };
        fs::create_dir_all(stage.node.path("/etc/gpunode/conf.d"))?;
        let main_file = format!(
            "[paths]\nstate-dir = {:?}\nruntime-dir = {:?}\n",
            stage.paths.state_dir, stage.paths.runtime_dir
        );
        fs::write(stage.config_file(), main_file)?;
        Ok(stage)
    }

    pub fn config_file(&self) -> PathBuf {
        self.node.path("/etc/gpunode/gpunode.toml")
    }

    /// Writes `conf.d/NAME.toml`.
    pub fn drop_in(&self, name: &str, toml: impl AsRef<[u8]>) -> io::Result<()> {
        fs::write(
            self.node.path(&format!("/etc/gpunode/conf.d/{name}.toml")),
            toml,
        )
    }

    /// `ctl` or `daemon` on this node, cut off from the real machine's bus and systemd.
    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(&self.program);
        command.arg(program).env(NODE_VARIABLE, self.node.root());
        for variable in [
            "DBUS_SYSTEM_BUS_ADDRESS",
            "NOTIFY_SOCKET",
            "JOURNAL_STREAM",
            "SLURM_JOB_ID",
            "CUDA_VISIBLE_DEVICES",
        ] {
            command.env_remove(variable);
        }
        command
    }

    /// Starts a daemon from `command("daemon")`, without waiting for it.
    pub fn spawn(&self, mut command: Command) -> io::Result<Daemon> {
        let log = File::options()
            .append(true)
            .create(true)
            .open(self.node.path("/daemon.log"))?;
        command
            .stdout(log.try_clone()?)
            .stderr(log)
            .process_group(0)
            .spawn()
            .map(Daemon)
    }

    /// What every daemon on this node has logged.
    pub fn daemon_log(&self) -> String {
        fs::read_to_string(self.node.path("/daemon.log")).unwrap_or_default()
    }
}

/// A running daemon, which is stopped when this is dropped.
pub struct Daemon(Child);

impl Daemon {
    pub fn pid(&self) -> u32 {
        self.0.id()
    }

    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), signal)?)
    }

    /// Sends `signal`, and waits for the process to end.
    pub fn end(mut self, signal: Signal) -> io::Result<ExitStatus> {
        self.signal(signal)?;
        self.0.wait()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = self.signal(Signal::TERM).and(self.signal(Signal::CONT));
            let _ = self.0.wait();
        }
    }
}

/// The first value that `attempt` gives, or `None` after two minutes.
pub fn eventually<T>(mut attempt: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    while start.elapsed() < PATIENCE {
        if let Some(value) = attempt() {
            return Some(value);
        }
        thread::sleep(Duration::from_millis(20));
    }
    None
}
