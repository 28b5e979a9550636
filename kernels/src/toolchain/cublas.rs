//! One toolkit's own cuBLAS, loaded by its path.

#![allow(unsafe_code)]

use std::{
    ffi::{c_int, c_void},
    mem::ManuallyDrop,
    path::Path,
    ptr,
    sync::Arc,
};

use cudarc::driver::{CudaContext, DevicePtr, DevicePtrMut, DeviceRepr};
use gpunode_core::toolchain::{Cause, Failure, Stage};
use libloading::Library;

use super::{
    failure::{failed_to, not_loaded},
    probes::{MATRIX_SIDE, Probe},
    program::Program,
};

type Handle = *mut c_void;
/// Handle, two transpositions, m, n, k, alpha, A and B with their strides, beta, C and its stride.
#[rustfmt::skip]
type Gemm<T> = unsafe extern "C" fn(
    Handle, c_int, c_int, c_int, c_int, c_int, *const T, u64, c_int, u64, c_int, *const T, u64, c_int,
) -> c_int;

const STATUS_ALLOC_FAILED: c_int = 3;

/// The library and its handle last as long as the worker, since unloading cuBLAS is not safe.
pub(super) struct Cublas {
    context: Arc<CudaContext>,
    handle: Handle,
    dgemm: Gemm<f64>,
    sgemm: Gemm<f32>,
}

impl Cublas {
    pub(super) fn load(context: &Arc<CudaContext>, path: &Path) -> Result<Self, Failure> {
        context.bind_to_thread().map_err(failed_to(Stage::Load))?;
        let symbols = || {
            // SAFETY: these are the signatures of cublas_v2.h, and the library is never unloaded.
            unsafe {
                let library = ManuallyDrop::new(Library::new(path)?);
                let create: unsafe extern "C" fn(*mut Handle) -> c_int =
                    *library.get("cublasCreate_v2")?;
                let dgemm = *library.get("cublasDgemm_v2")?;
                Ok((create, dgemm, *library.get("cublasSgemm_v2")?))
            }
        };
        let (create, dgemm, sgemm) = symbols().map_err(|error| not_loaded(Stage::Load, &error))?;
        let mut handle = ptr::null_mut();
        // SAFETY: the pointer is to a live handle, and this thread has a context.
        check(Stage::Load, unsafe { create(&raw mut handle) })?;
        Ok(Self {
            context: Arc::clone(context),
            handle,
            dgemm,
            sgemm,
        })
    }

    /// The product of two square matrices whose elements alternate in `inputs`.
    fn multiply<T>(&self, gemm: Gemm<T>, inputs: &[u32]) -> Result<Vec<T>, Failure>
    where
        T: DeviceRepr + From<i16> + Copy,
    {
        assert_eq!(inputs.len(), 2 * MATRIX_SIDE * MATRIX_SIDE);
        let stream = self.context.default_stream();
        let upload = |first: usize| {
            let elements = inputs.chunks(2).map(|pair| T::from(pair[first] as i16));
            let matrix = stream.clone_htod(&elements.collect::<Vec<T>>());
            matrix.map_err(failed_to(Stage::Run))
        };
        let (left, right, mut product) = (upload(0)?, upload(1)?, upload(0)?);
        let (side, one, zero) = (MATRIX_SIDE as c_int, T::from(1), T::from(0));
        let (a, b) = (left.device_ptr(&stream).0, right.device_ptr(&stream).0);
        let c = product.device_ptr_mut(&stream).0;
        // SAFETY: all three matrices are `side` by `side`, and outlive the synchronisation below.
        #[rustfmt::skip]
        let status = unsafe {
            gemm(self.handle, 0, 0, side, side, side, &one, a, side, b, side, &zero, c, side)
        };
        check(Stage::Run, status)?;
        let finished = stream.synchronize();
        let product = finished.and_then(|()| stream.clone_dtoh(&product));
        product.map_err(failed_to(Stage::Run))
    }
}

impl Program for Cublas {
    fn answer(&self, _probe: &Probe, inputs: &[u32]) -> Result<Vec<u32>, Failure> {
        let doubles = self.multiply(self.dgemm, inputs)?;
        let singles = self.multiply(self.sgemm, inputs)?;
        let words = doubles.iter().zip(singles).flat_map(|(double, single)| {
            let bits = double.to_bits();
            [bits as u32, (bits >> 32) as u32, single.to_bits()]
        });
        Ok(words.collect())
    }
}

fn check(stage: Stage, status: c_int) -> Result<(), Failure> {
    let cause = match status {
        0 => return Ok(()),
        STATUS_ALLOC_FAILED => Cause::Busy,
        _ => Cause::Other,
    };
    Err(Failure::new(
        stage,
        cause,
        format!("cuBLAS status {status}"),
    ))
}
