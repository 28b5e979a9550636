//! The settings, with their defaults.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{burn, kernel_log, rules, schedule, scheduler, time::Period, toolchain};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Config {
    pub node: Node,
    pub paths: Paths,
    pub scheduler: scheduler::Settings,
    pub monitor: rules::Settings,
    pub kernel_log: kernel_log::Settings,
    pub faults: Faults,
    pub schedule: schedule::Settings,
    pub jobs: BTreeMap<String, schedule::ScheduleEntry>,
    pub tests: burn::Settings,
    pub toolchain: toolchain::Settings,
    pub mpi: toolchain::MpiSettings,
    pub metrics: Metrics,
}

impl Default for Config {
    fn default() -> Self {
        Self {
            node: Node::default(),
            paths: Paths::default(),
            scheduler: scheduler::Settings::default(),
            monitor: rules::Settings::default(),
            kernel_log: kernel_log::Settings::default(),
            faults: Faults::default(),
            schedule: schedule::Settings::default(),
            jobs: schedule::default_jobs(),
            tests: burn::Settings::default(),
            toolchain: toolchain::Settings::default(),
            mpi: toolchain::MpiSettings::default(),
            metrics: Metrics::default(),
        }
    }
}

impl Config {
    /// Rules that span keys or files. An error starts with the dotted key at fault and a colon.
    pub fn validate(&self) -> Result<(), String> {
        self.node.validate()?;
        self.validate_paths()?;
        self.scheduler.validate()?;
        self.monitor.validate()?;
        self.kernel_log.validate()?;
        if self.faults.repeat_limit == 0 {
            return Err("faults.repeat-limit: must be at least 1".into());
        }
        self.jobs
            .iter()
            .try_for_each(|(name, job)| job.validate(name))?;
        self.tests.validate()?;
        for (name, job) in &self.jobs {
            let known = self.tests.own.check(&job.tests);
            known.map_err(|unknown| format!("jobs.{name}.tests: {unknown}"))?;
        }
        self.toolchain.validate()?;
        self.mpi.validate()
    }

    /// The daemon, the client and the hooks each start in another folder.
    fn validate_paths(&self) -> Result<(), String> {
        let paths = [
            ("paths.state-dir", Some(&self.paths.state_dir)),
            ("paths.runtime-dir", Some(&self.paths.runtime_dir)),
            ("metrics.textfile", self.metrics.textfile.as_ref()),
        ];
        match paths
            .iter()
            .find(|(_, path)| path.is_some_and(|path| path.is_relative()))
        {
            Some((key, _)) => Err(format!("{key}: must be an absolute path, starting with /")),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Node {
    /// Unset: at least one, and as many as last accepted. Zero: a CPU node.
    pub expected_gpus: Option<u32>,
    pub observe_only: bool,
    /// A shell command, run when the verdict or its reason changes.
    pub on_change: Option<String>,
    pub on_change_timeout: Period,
}

impl Default for Node {
    fn default() -> Self {
        Self {
            expected_gpus: None,
            observe_only: false,
            on_change: None,
            on_change_timeout: Period::seconds(30),
        }
    }
}

impl Node {
    fn validate(&self) -> Result<(), String> {
        if self.on_change_timeout.0.is_zero() {
            return Err("node.on-change-timeout: must be longer than 0s".into());
        }
        Ok(())
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Paths {
    pub state_dir: PathBuf,
    pub runtime_dir: PathBuf,
}

impl Default for Paths {
    fn default() -> Self {
        Self {
            state_dir: "/var/lib/gpunode".into(),
            runtime_dir: "/run/gpunode".into(),
        }
    }
}

impl Paths {
    pub fn snapshot(&self) -> PathBuf {
        self.runtime_dir.join("status.json")
    }

    pub fn socket(&self) -> PathBuf {
        self.runtime_dir.join("private")
    }

    pub fn database(&self) -> PathBuf {
        self.state_dir.join("state.db")
    }

    /// Holds the reason of a standing drain, for hooks that find no daemon. Anyone can read it.
    pub fn standing_drain(&self) -> PathBuf {
        self.state_dir.join("drained")
    }

    /// Holds a standing pause, for commands that run without the daemon. Anyone can read it.
    pub fn standing_pause(&self) -> PathBuf {
        self.state_dir.join("paused")
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Faults {
    /// The wait before a fault's first retest. It doubles with each one that does not clear it.
    pub retest_after: Period,
    /// A fault seen this many times within `repeat_window` waits for an operator.
    pub repeat_limit: usize,
    pub repeat_window: Period,
}

impl Default for Faults {
    fn default() -> Self {
        Self {
            retest_after: Period::minutes(5),
            repeat_limit: 3,
            repeat_window: Period::days(30),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Metrics {
    /// A `.prom` file in node_exporter's textfile folder.
    pub textfile: Option<PathBuf>,
}
