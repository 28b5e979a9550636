//! The errors of the driver and the loader as a route's failure.

use cudarc::driver::DriverError;
use gpunode_core::toolchain::{Cause, Failure, Stage};

use crate::driver::CudaError;

pub(super) fn failed_to(stage: Stage) -> impl Fn(DriverError) -> Failure {
    use cudarc::driver::sys::CUresult::*;
    move |error| {
        let cause = match error.0 {
            CUDA_ERROR_OUT_OF_MEMORY | CUDA_ERROR_DEVICE_UNAVAILABLE => Cause::Busy,
            CUDA_ERROR_ECC_UNCORRECTABLE => Cause::Uncorrectable,
            CUDA_ERROR_UNSUPPORTED_PTX_VERSION => Cause::TooNewForDriver,
            _ => Cause::Other,
        };
        Failure::new(stage, cause, CudaError::from(error))
    }
}

/// The loader's own words are in the error's source.
pub(super) fn not_loaded(stage: Stage, error: &libloading::Error) -> Failure {
    let reason = std::error::Error::source(error).unwrap_or(error);
    Failure::new(stage, Cause::Other, reason)
}
