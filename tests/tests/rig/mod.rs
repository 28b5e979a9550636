//! What the end-to-end suites share: a simulated node, and ways to ask it things.

// Each suite uses its own part of this.
#![allow(dead_code, clippy::unwrap_used)]

use std::{ops::Deref, path::Path, process::Command};

use gpunode_core::{
    finding::Check,
    history::Entry,
    report::{Report, Verdict},
};
use gpunode_sim::stage::{Daemon, Stage, eventually};
use gpunoded::outputs::bus::Client;

pub(crate) const NO_JOBS: &str = "[jobs]
boot.enabled = false
after-job.enabled = false
quick.enabled = false
standard.enabled = false
burn-in.enabled = false
toolchain.enabled = false
";

pub(crate) struct Rig(Stage);

impl Deref for Rig {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        &self.0
    }
}

/// What a finished command gave.
#[derive(Debug)]
pub(crate) struct Run {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub(crate) fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    #[track_caller]
    pub(crate) fn exits(self, code: i32) -> Self {
        assert_eq!(self.code, code, "\n{}{}", self.stdout, self.stderr);
        self
    }

    /// Asserts that either stream holds `text`.
    #[track_caller]
    pub(crate) fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "no {text:?} in:\n{}{}",
            self.stdout,
            self.stderr
        );
        self
    }

    #[track_caller]
    pub(crate) fn json<T: serde::de::DeserializeOwned>(&self) -> T {
        serde_json::from_str(&self.stdout)
            .unwrap_or_else(|error| panic!("{error} in:\n{}{}", self.stdout, self.stderr))
    }

    #[track_caller]
    pub(crate) fn report(&self) -> Report {
        self.json()
    }
}

impl Rig {
    /// A healthy node whose daemon would run no job by itself.
    pub(crate) fn new(gpus: usize) -> Self {
        let rig = Self::with_default_jobs(gpus);
        rig.drop_in("10-no-jobs", NO_JOBS).unwrap();
        rig
    }

    pub(crate) fn with_default_jobs(gpus: usize) -> Self {
        Self(Stage::new(Path::new(env!("CARGO_BIN_EXE_gpunode-sim")), gpus).unwrap())
    }

    /// Sets the test's own config, in place of what an earlier call set.
    pub(crate) fn configure(&self, toml: &str) {
        self.drop_in("50-test", toml).unwrap();
    }

    /// For a test whose config moves the folder: the rig then looks for the daemon there.
    pub(crate) fn move_runtime_dir(&mut self, folder: &Path) {
        self.0.paths.runtime_dir = folder.to_owned();
    }

    pub(crate) fn ctl(&self, arguments: &[&str]) -> Run {
        Run::of(self.command("ctl").args(arguments))
    }

    /// Starts the daemon, and waits until it has polled and read the kernel log.
    pub(crate) fn start(&self) -> Daemon {
        let daemon = self.spawn(self.command("daemon")).unwrap();
        self.wait_for("the first poll", |report| {
            let pending = |check: &Check| {
                check.detail.ends_with(" yet")
                    && ["poll", "kernel-log"].contains(&check.name.as_str())
            };
            !report.checks.iter().any(pending)
        });
        daemon
    }

    pub(crate) fn client(&self) -> Client {
        Client::connect(&self.node, &self.paths).unwrap()
    }

    pub(crate) fn status(&self) -> Report {
        self.client().status().unwrap()
    }

    pub(crate) fn events(&self) -> Vec<Entry> {
        self.ctl(&["events", "--json"])
            .exits(0)
            .stdout
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect()
    }

    /// Waits until the daemon's report satisfies `wanted`.
    #[track_caller]
    pub(crate) fn wait_for(&self, what: &str, wanted: impl Fn(&Report) -> bool) -> Report {
        let status = || {
            Client::connect(&self.node, &self.paths)
                .and_then(|client| client.status())
                .ok()
        };
        match eventually(|| status().filter(&wanted)) {
            Some(report) => report,
            None => panic!(
                "waited in vain for {what}\n{}\n{}",
                self.ctl(&["status"]).stdout,
                self.daemon_log()
            ),
        }
    }

    #[track_caller]
    pub(crate) fn wait_for_verdict(&self, verdict: Verdict) -> Report {
        self.wait_for(verdict.word(), |report| report.verdict == verdict)
    }

    #[track_caller]
    pub(crate) fn wait_for_log(&self, text: &str) {
        let found = eventually(|| self.daemon_log().contains(text).then_some(()));
        assert!(found.is_some(), "no {text:?} in:\n{}", self.daemon_log());
    }
}
