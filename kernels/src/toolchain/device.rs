//! Loads probes on a GPU and runs them.

#![allow(unsafe_code)]

use std::{ffi::CStr, sync::Arc};

use cudarc::{
    driver::{CudaContext, CudaModule, LaunchConfig, PushKernelArg},
    nvrtc::Ptx,
};
use gpunode_core::toolchain::{Cause, Failure, Stage, Version};

use super::{
    cublas::Cublas,
    failure::failed_to,
    probes::{BLOCK, Probe},
    program::{Code, Device, Program},
};
use crate::driver::{self, CudaError};

const EMBEDDED_PTX: &str = include_str!("../../ptx/toolchain/probes.ptx");
/// Fills the answers beforehand, so that a kernel that writes nothing is wrong.
const UNWRITTEN: u32 = 0x5bad_5bad;

/// The first visible GPU.
pub struct CudaDevice {
    context: Arc<CudaContext>,
    architecture: u32,
    cuda_version: u32,
}

impl CudaDevice {
    pub fn open() -> Result<Self, CudaError> {
        let context = driver::open(0)?;
        let (major, minor) = context.compute_capability()?;
        // The first allocation sets up a pool, which here can overlap with a test. An error comes again.
        drop(context.default_stream().alloc_zeros::<u32>(1));
        Ok(Self {
            context,
            architecture: (major * 10 + minor).cast_unsigned(),
            cuda_version: driver::version()?,
        })
    }
}

impl Device for CudaDevice {
    fn architecture(&self) -> u32 {
        self.architecture
    }

    fn cuda_version(&self) -> Version {
        Version::from_cuda(self.cuda_version)
    }

    fn load(&self, code: &Code) -> Result<Box<dyn Program>, Failure> {
        let mut image = match code {
            Code::Cublas(library) => return Ok(Box::new(Cublas::load(&self.context, library)?)),
            // No cache of the driver's holds this text, so its compiler has to work.
            Code::Embedded => format!("{EMBEDDED_PTX}// {}\n", fastrand::u64(..)).into(),
            Code::Compiled(file) => std::fs::read(file)
                .map_err(|error| Failure::new(Stage::Load, Cause::Other, error))?,
        };
        // PTX must end in a zero byte, and machine code ignores one.
        image.push(0);
        if let (Code::Embedded, Ok(ptx)) = (code, CStr::from_bytes_with_nul(&image)) {
            driver::compile_ahead(&self.context, ptx);
        }
        let module = self.context.load_module(Ptx::from_binary(image));
        Ok(Box::new(Kernels {
            context: Arc::clone(&self.context),
            module: module.map_err(failed_to(Stage::Load))?,
        }))
    }
}

struct Kernels {
    context: Arc<CudaContext>,
    module: Arc<CudaModule>,
}

impl Program for Kernels {
    fn answer(&self, probe: &Probe, inputs: &[u32]) -> Result<Vec<u32>, Failure> {
        let kernel = self.module.load_function(probe.name);
        let kernel = kernel.map_err(failed_to(Stage::Load))?;
        let stream = self.context.default_stream();
        let cases = inputs.len() / probe.inputs;
        let shape = LaunchConfig {
            grid_dim: ((cases / BLOCK) as u32, 1, 1),
            block_dim: (BLOCK as u32, 1, 1),
            shared_mem_bytes: 0,
        };
        let run = || {
            let inputs = stream.clone_htod(inputs)?;
            let mut answers = stream.clone_htod(&vec![UNWRITTEN; cases * probe.outputs])?;
            let mut launch = stream.launch_builder(&kernel);
            // SAFETY: every probe takes these two pointers, and each of at most `cases` threads
            // keeps to `probe.inputs` and `probe.outputs` words; a test holds the source to that.
            unsafe { launch.arg(&inputs).arg(&mut answers).launch(shape) }?;
            stream.synchronize()?;
            stream.clone_dtoh(&answers)
        };
        run().map_err(failed_to(Stage::Run))
    }
}
