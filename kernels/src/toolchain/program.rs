//! What the probes need of a GPU.

use std::path::PathBuf;

use gpunode_core::toolchain::{Failure, Version};
use serde::{Deserialize, Serialize};

use super::probes::Probe;

/// Where a route's code comes from.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Code {
    Embedded,
    /// A file of PTX or machine code.
    Compiled(PathBuf),
    /// A cuBLAS library.
    Cublas(PathBuf),
}

pub trait Device {
    /// The compute capability without its dot.
    fn architecture(&self) -> u32;

    /// The newest CUDA that the driver supports.
    fn cuda_version(&self) -> Version;

    fn load(&self, code: &Code) -> Result<Box<dyn Program>, Failure>;
}

pub trait Program {
    /// The answers to all the cases in `inputs`.
    fn answer(&self, probe: &Probe, inputs: &[u32]) -> Result<Vec<u32>, Failure>;
}
