//! The device under the toolchain probes, with plantable wrong answers.
//!
//! It answers from the host's references, so it shows what gpunode makes of a wrong answer, and
//! nothing about the kernels. Toolkits are real files, which the real code finds and runs.

mod device;

use std::{ffi::OsString, fs, io, os::unix::fs::PermissionsExt, path::PathBuf};

use gpunode_core::toolchain::{Family, Method};
use gpunode_kernels::{driver::CudaError, toolchain::Device};
use gpunoded::platform::{Node, Platform};
use serde::{Deserialize, Serialize};

use crate::node::SimNode;

const PLANTS: &str = "/sim/probe-plants.json";
const ARCHITECTURE: &str = "/sim/probe-architecture";

/// Writes its own path where the code would be, which tells the device whose code it loads.
const NVCC: &str = r#"for output; do :; done; echo "$0" >"$output""#;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    /// The same wrong answer every time.
    #[default]
    Stable,
    /// Another wrong answer every time.
    Moving,
    /// A kernel faults, which spoils its context.
    Fault,
    Hang,
    Crash,
    /// The GPU gives no context, with this CUDA error.
    NoContext(u32),
}

/// A planted fault. What it leaves out matches anything.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Plant {
    pub effect: Effect,
    /// A UUID.
    pub gpu: Option<String>,
    pub toolkit: Option<PathBuf>,
    pub method: Option<Method>,
    pub family: Option<Family>,
}

impl SimNode {
    /// Replaces all the faults under the probes.
    pub fn plant_under_probes(&self, plants: &[Plant]) -> io::Result<()> {
        self.write(PLANTS, serde_json::to_string(plants)?)
    }

    /// Makes toolkits compile for this architecture instead of 90.
    pub fn set_probe_architecture(&self, architecture: u32) -> io::Result<()> {
        self.write(ARCHITECTURE, architecture)
    }

    /// Installs a toolkit with an nvcc and a cuBLAS in the node's `folder`, and gives its real path.
    pub fn install_toolkit(&self, folder: &str, version: &str) -> io::Result<PathBuf> {
        let record = format!("CUDA Version {version}\n");
        self.write(&format!("{folder}/version.txt"), record)?;
        self.write(&format!("{folder}/lib64/libcublas.so"), "simulated\n")?;
        self.install_script(&format!("{folder}/bin/nvcc"), NVCC)?;
        self.path(folder).canonicalize()
    }

    /// Puts a shell script at the node's `path`, and gives its real path.
    pub fn install_script(&self, path: &str, body: &str) -> io::Result<PathBuf> {
        self.write(path, format!("#!/bin/sh\n{body}\n"))?;
        fs::set_permissions(self.path(path), PermissionsExt::from_mode(0o755))?;
        Ok(self.path(path))
    }
}

impl gpunoded::platform::Probes for SimNode {
    fn open_for_probes(&self) -> Result<Box<dyn Device>, CudaError> {
        self.cuda_devices()?;
        let visible = std::env::var("CUDA_VISIBLE_DEVICES").ok();
        let planted = fs::read(self.path(PLANTS)).unwrap_or_default();
        let mut plants: Vec<Plant> = serde_json::from_slice(&planted).unwrap_or_default();
        plants.retain(|plant| plant.gpu.is_none() || plant.gpu == visible);
        let architecture = fs::read_to_string(self.path(ARCHITECTURE)).unwrap_or_default();
        let architecture = architecture.trim().parse().unwrap_or(90);
        Ok(Box::new(device::CpuDevice::open(architecture, plants)?))
    }

    fn program_path(&self) -> OsString {
        self.path("/usr/bin").into()
    }
}
