use std::{cell::Cell, fs, path::PathBuf, rc::Rc, thread};

use gpunode_core::toolchain::{Cause, Failure, Method, Stage, Version};
use gpunode_kernels::{
    driver::CudaError,
    toolchain::{Code, Device, Probe, Program},
};

use super::{Effect, Plant};

#[derive(Clone)]
pub(super) struct CpuDevice {
    architecture: u32,
    plants: Vec<Plant>,
    /// As on a real GPU, every call fails after a kernel has faulted.
    spoilt: Rc<Cell<bool>>,
}

impl CpuDevice {
    pub(super) fn open(architecture: u32, plants: Vec<Plant>) -> Result<Self, CudaError> {
        for plant in &plants {
            if let Effect::NoContext(code) = plant.effect {
                let name = "simulated".to_owned();
                return Err(CudaError::Call { code, name });
            }
        }
        let spoilt = Rc::default();
        Ok(Self {
            architecture,
            plants,
            spoilt,
        })
    }
}

impl Device for CpuDevice {
    fn architecture(&self) -> u32 {
        self.architecture
    }

    fn cuda_version(&self) -> Version {
        Version::from_cuda(13_000)
    }

    fn load(&self, code: &Code) -> Result<Box<dyn Program>, Failure> {
        let (method, maker) = match code {
            Code::Embedded => (Some(Method::DriverJit), PathBuf::new()),
            Code::Cublas(library) => (Some(Method::Cublas), library.clone()),
            Code::Compiled(file) => {
                // The code lies in a folder called NUMBER-METHOD.
                let folder = file.iter().nth_back(1).and_then(|name| name.to_str());
                let method = folder.and_then(|name| name.split_once('-')?.1.parse().ok());
                (method, fs::read_to_string(file).unwrap_or_default().into())
            }
        };
        let mut program = self.clone();
        program.plants.retain(|plant| {
            (plant.method.is_none() || plant.method == method)
                && plant.toolkit.iter().all(|folder| maker.starts_with(folder))
        });
        Ok(Box::new(program))
    }
}

impl Program for CpuDevice {
    fn answer(&self, probe: &Probe, inputs: &[u32]) -> Result<Vec<u32>, Failure> {
        let mut answers = probe.answers(inputs);
        let applies = |plant: &&Plant| plant.family.is_none_or(|family| family == probe.family);
        let mut spoil = |case: usize| {
            for word in answers
                .iter_mut()
                .skip(case * probe.outputs)
                .take(probe.outputs)
            {
                *word ^= 0x1000_0001;
            }
        };
        match self.plants.iter().find(applies).map(|plant| plant.effect) {
            Some(Effect::Stable) => spoil(0),
            Some(Effect::Moving) => spoil(fastrand::usize(..1024)),
            Some(Effect::Fault) => self.spoilt.set(true),
            Some(Effect::Hang) => loop {
                thread::park();
            },
            Some(Effect::Crash) => panic!("a simulated crash"),
            Some(Effect::NoContext(_)) | None => {}
        }
        if self.spoilt.get() {
            let message = "CUDA error 700 (simulated)";
            return Err(Failure::new(Stage::Run, Cause::Other, message));
        }
        Ok(answers)
    }
}
