//! Starts CUDA as an ordinary user. It creates no context, so it takes nothing from a job.

use gpunode_core::rules::survey::{CudaDevice, CudaFailure, CudaProbe, DriverFiles, Trouble};
use gpunode_kernels::driver::{CudaError, CudaGpu};
use serde::{Deserialize, Serialize};

use super::{launch, trouble};
use crate::{
    Context, Stop,
    platform::Platform,
    worker::{Account, Launch, Link, Task, supervise},
};

#[derive(Serialize, Deserialize)]
pub(super) struct ProbeCuda;

impl Task for ProbeCuda {
    const NAME: &str = "cuda";
    type Update = Result<Vec<CudaGpu>, CudaError>;

    fn run(self, platform: &dyn Platform, link: &Link<Self::Update>) {
        link.send(&platform.cuda_devices());
    }
}

pub(super) fn account(files: &DriverFiles) -> Option<Account> {
    Account::ordinary(files.group()).filter(|_| !files.is_root_only())
}

pub(super) fn probe(
    context: &Context,
    account: Option<Account>,
    fingerprint: u64,
    stop: &Stop,
) -> CudaProbe {
    let launch = Launch {
        account,
        ..launch("cuda", context.config.monitor.driver_timeout.0)
    };
    let mut listed = None;
    let ending = supervise(context, &ProbeCuda, &launch, stop, |update| {
        listed = Some(update)
    });
    let answer = match (trouble(ending), listed) {
        (Some(trouble), _) => Err(CudaFailure::Worker(trouble)),
        (None, None) => Err(CudaFailure::Worker(Trouble::Blind("no answer".into()))),
        (None, Some(Err(CudaError::NoLibrary))) => Err(CudaFailure::NoLibrary),
        (None, Some(Err(error @ CudaError::HiddenByStub))) => {
            Err(CudaFailure::Worker(Trouble::Blind(error.to_string())))
        }
        (None, Some(Err(CudaError::Call { code, name }))) => Err(CudaFailure::Error { code, name }),
        (None, Some(Ok(gpus))) => Ok(gpus.iter().map(|gpu| (gpu.pci, device(gpu))).collect()),
    };
    CudaProbe {
        fingerprint,
        answer,
    }
}

fn device(gpu: &CudaGpu) -> CudaDevice {
    CudaDevice {
        ordinal: gpu.ordinal,
        kernel_timeout: gpu.kernel_timeout,
    }
}
