//! The outermost layer: the machine that gpunode looks at.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use crate::{job, survey, toolchain};

/// The shipped programs know only [`Machine`]; the tests bring a simulated node.
pub trait Platform: survey::Node + job::Devices + toolchain::Probes + Send + Sync {
    /// The folder that holds `proc`, `sys`, `dev`, `etc` and `usr`.
    fn root(&self) -> &Path;

    fn nvml_library(&self) -> PathBuf;

    /// What a worker process needs in order to find the same platform.
    fn worker_environment(&self) -> Vec<(OsString, OsString)>;

    /// Where the machine's `path`, such as `/proc/devices`, really is.
    fn path(&self, path: &str) -> PathBuf {
        self.root().join(path.trim_start_matches('/'))
    }

    fn boot_id(&self) -> io::Result<String> {
        Ok(
            std::fs::read_to_string(self.path("/proc/sys/kernel/random/boot_id"))?
                .trim()
                .to_owned(),
        )
    }

    /// The short host name.
    fn host_name(&self) -> io::Result<String> {
        let name = std::fs::read_to_string(self.path("/proc/sys/kernel/hostname"))?;
        Ok(name.trim().split('.').next().unwrap_or_default().to_owned())
    }
}

/// The machine that this process runs on.
pub struct Machine;

impl Platform for Machine {
    fn root(&self) -> &Path {
        Path::new("/")
    }

    fn nvml_library(&self) -> PathBuf {
        "libnvidia-ml.so.1".into()
    }

    fn worker_environment(&self) -> Vec<(OsString, OsString)> {
        Vec::new()
    }
}
