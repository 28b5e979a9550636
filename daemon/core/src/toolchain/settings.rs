//! The `[toolchain]` and `[mpi]` tables of the config.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use super::KnownBad;
use crate::time::Period;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// Whether to look for toolkits in the usual places and on PATH.
    pub search: bool,
    /// More toolkit folders.
    pub toolkits: Vec<PathBuf>,
    /// Toolkit folders that the node is of no use without.
    pub required: Vec<PathBuf>,
    /// For one compiler run, and for one route on one GPU.
    pub timeout: Period,
    /// Where compilers work; unset, the system's temporary folder.
    pub scratch_dir: Option<PathBuf>,
    pub known_bad: Vec<KnownBad>,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            search: true,
            toolkits: Vec::new(),
            required: Vec::new(),
            timeout: Period::minutes(2),
            scratch_dir: None,
            known_bad: Vec::new(),
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        check_absolute("toolchain.toolkits", &self.toolkits)?;
        check_absolute("toolchain.required", &self.required)?;
        check_absolute("toolchain.scratch-dir", self.scratch_dir.as_slice())?;
        check_timeout("toolchain.timeout", self.timeout)?;
        self.known_bad.iter().try_for_each(|entry| {
            if entry.toolkit.is_none() && entry.drivers.is_empty() {
                return Err("toolchain.known-bad: an entry needs `toolkit` or `drivers`".into());
            }
            match entry.architectures.iter().find(|&&number| number < 10) {
                Some(major) => Err(format!(
                    "toolchain.known-bad: write architecture {major}.0 as {major}0"
                )),
                None => Ok(()),
            }
        })
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct MpiSettings {
    /// A path, or a name on PATH.
    pub mpicc: Option<String>,
    /// A path, or a name on PATH; unset, the one beside `mpicc`.
    pub mpirun: Option<String>,
    pub mpirun_arguments: Vec<String>,
    pub environment: BTreeMap<String, String>,
    /// Whether the node is of no use without this MPI.
    pub required: bool,
    /// For the compiler, and for each launch.
    pub timeout: Period,
}

impl Default for MpiSettings {
    fn default() -> Self {
        Self {
            mpicc: None,
            mpirun: None,
            mpirun_arguments: Vec::new(),
            environment: BTreeMap::new(),
            required: false,
            timeout: Period::seconds(60),
        }
    }
}

impl MpiSettings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        for (key, program) in [("mpi.mpicc", &self.mpicc), ("mpi.mpirun", &self.mpirun)] {
            let path = program.as_ref().filter(|program| program.contains('/'));
            check_absolute(key, path.map(PathBuf::from).as_slice())?;
        }
        check_timeout("mpi.timeout", self.timeout)
    }
}

fn check_absolute(key: &str, paths: &[PathBuf]) -> Result<(), String> {
    match paths.iter().find(|path| !path.is_absolute()) {
        Some(path) => Err(format!("{key}: {path:?} must start with /")),
        None => Ok(()),
    }
}

fn check_timeout(key: &str, timeout: Period) -> Result<(), String> {
    if (Period::seconds(1).0..=Period::hours(1).0).contains(&timeout.0) {
        Ok(())
    } else {
        Err(format!("{key}: {timeout} is not between 1s and 1h"))
    }
}
