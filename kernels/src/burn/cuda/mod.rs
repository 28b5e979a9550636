//! A real GPU, through the CUDA driver. All work but the long kernel goes to the default stream.

#![allow(unsafe_code)]

mod cublas;
mod launch;
mod modules;
#[cfg(test)]
mod tests;

use std::{
    cell::{OnceCell, RefCell},
    ops::{Deref, DerefMut},
    path::PathBuf,
    ptr::null_mut,
    sync::Arc,
    time::Instant,
};

use cublas::Cublas;
use cudarc::driver::{
    CudaContext, CudaStream, DriverError, result,
    sys::{self, CUdevice_attribute as Attribute, CUresult},
};
use gpunode_core::burn::Halt;
use modules::Modules;

use super::device::{Device, Facts, Kernel, Pinned, Product, Program, Region, Result, Spin};
use crate::driver::{self, CudaError};

impl From<CudaError> for Halt {
    fn from(error: CudaError) -> Self {
        match error {
            CudaError::Call { code, name } => Self::Cuda { code, name },
            CudaError::NoLibrary => Self::Broken(error.to_string()),
        }
    }
}

fn halt(error: DriverError) -> Halt {
    CudaError::from(error).into()
}

/// Opens a visible device. cuBLAS is looked for in `cublas_dirs`, where the empty path stands for
/// the loader's own search.
pub fn open(ordinal: usize, cublas_dirs: &[PathBuf]) -> Result<Box<dyn Device>> {
    let context = driver::open(ordinal)?;
    let facts = facts(&context)?;
    Ok(Box::new(Cuda::new(context, facts, cublas_dirs)))
}

fn facts(context: &CudaContext) -> std::result::Result<Facts, CudaError> {
    let get = |attribute| context.attribute(attribute).map(i32::cast_unsigned);
    let hertz = |attribute| get(attribute).map(|kilohertz| 1e3 * f64::from(kilohertz));
    let bus_bytes = get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8;
    context.bind_to_thread()?;
    Ok(Facts {
        compute_capability: (
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        cuda_version: driver::version()?,
        sms: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(
            get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        ),
        memory_bytes: result::mem_get_info()?.1 as u64,
        sm_clock_hz: hertz(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        memory_bytes_per_second: 2.0
            * hertz(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
            * f64::from(bus_bytes),
        has_watchdog: get(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
    })
}

struct Cuda {
    facts: Facts,
    opened: Instant,
    modules: Modules,
    cublas_dirs: Vec<PathBuf>,
    cublas: OnceCell<Result<Cublas>>,
    /// The long kernel's stream, and the word that tells it to end.
    spinning: RefCell<Option<(Arc<CudaStream>, HostWords)>>,
    context: Arc<CudaContext>,
}

impl Cuda {
    fn new(context: Arc<CudaContext>, facts: Facts, cublas_dirs: &[PathBuf]) -> Self {
        Self {
            opened: Instant::now(),
            modules: Modules::new(Arc::clone(&context), facts.clone()),
            cublas_dirs: cublas_dirs.to_vec(),
            cublas: OnceCell::new(),
            spinning: RefCell::default(),
            facts,
            context,
        }
    }

    /// Makes a driver call with this device's context current.
    fn call<T>(&self, call: impl FnOnce() -> std::result::Result<T, DriverError>) -> Result<T> {
        self.context
            .bind_to_thread()
            .and_then(|()| call())
            .map_err(halt)
    }

    fn cublas(&self) -> Result<&Cublas> {
        self.call(|| Ok(()))?;
        let loaded = self
            .cublas
            .get_or_init(|| Cublas::load(self, &self.cublas_dirs));
        loaded.as_ref().map_err(Halt::clone)
    }

    fn host_words(&self, words: usize) -> Result<HostWords> {
        // SAFETY: the block is zeroed before anything reads it.
        self.call(|| unsafe {
            let start =
                result::malloc_host(8 * words, sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast::<u64>();
            start.write_bytes(0, words);
            Ok(HostWords {
                start,
                words,
                _context: Arc::clone(&self.context),
            })
        })
    }
}

impl Device for Cuda {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn clock(&self) -> f64 {
        self.opened.elapsed().as_secs_f64()
    }

    fn free_bytes(&self) -> Result<u64> {
        let free = self.call(result::mem_get_info)?.0 as u64;
        // An integrated GPU's memory is the host's, which must not be starved.
        let integrated = self.call(|| {
            self.context
                .attribute(Attribute::CU_DEVICE_ATTRIBUTE_INTEGRATED)
        })?;
        Ok(if integrated == 0 { free } else { free / 2 })
    }

    fn allocate(&self, bytes: u64) -> Result<Region> {
        // SAFETY: the host never dereferences device memory.
        let address = self.call(|| unsafe { result::malloc_sync(bytes as usize) })?;
        Ok(Region { address, bytes })
    }

    fn free(&self, region: Region) {
        // SAFETY: the driver checks the address, and waits for the work that uses it. It fails only
        // in a context that an error has ended, and that error has been reported.
        let _ = self.call(|| unsafe { result::free_sync(region.address) });
    }

    fn pin(&self, words: usize) -> Result<Pinned> {
        Ok(Box::new(self.host_words(words)?))
    }

    fn write(&self, to: u64, bytes: &[u8]) -> Result<()> {
        // SAFETY: the call is done with `bytes` when it returns, and the driver checks `to`.
        self.call(|| unsafe { result::memcpy_htod_sync(to, bytes) })
    }

    fn read(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        // SAFETY: as in `write`.
        self.call(|| unsafe { result::memcpy_dtoh_sync(bytes, from) })
    }

    fn fill(&self, region: Region, word: u32) -> Result<()> {
        // SAFETY: the driver checks the range, which is device memory.
        self.call(|| unsafe {
            sys::cuMemsetD32Async(region.address, word, region.bytes as usize / 4, null_mut())
                .result()
        })
    }

    fn copy(&self, to: u64, from: Region) -> Result<()> {
        // SAFETY: as in `fill`.
        self.call(|| unsafe {
            sys::cuMemcpyAsync(to, from.address, from.bytes as usize, null_mut()).result()
        })
    }

    fn connect(&self, ordinal: usize) -> Result<bool> {
        let peer = driver::open(ordinal)?;
        // SAFETY: both contexts are alive.
        self.call(
            || match unsafe { sys::cuCtxEnablePeerAccess(peer.cu_ctx(), 0) } {
                CUresult::CUDA_SUCCESS | CUresult::CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED => {
                    Ok(true)
                }
                CUresult::CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
                | CUresult::CUDA_ERROR_TOO_MANY_PEERS
                | CUresult::CUDA_ERROR_INVALID_DEVICE => Ok(false),
                error => Err(DriverError(error)),
            },
        )
    }

    fn prepare(&self, programs: Vec<Program>) {
        self.modules.prepare(programs);
    }

    fn load(&self, program: Program) -> Result<()> {
        self.modules.get(program).map(drop)
    }

    fn launch(&self, kernel: Kernel) -> Result<()> {
        self.launch_kernel(kernel)
    }

    fn start_spin(&self, spin: Spin) -> Result<()> {
        let (flag, mut mapped) = (self.host_words(1)?, 0);
        // SAFETY: the block was allocated as mapped.
        self.call(|| unsafe {
            sys::cuMemHostGetDevicePointer_v2(&raw mut mapped, flag.start.cast(), 0).result()
        })?;
        let stream = self.call(|| self.context.new_stream())?;
        self.launch_spin(spin, mapped, stream.cu_stream())?;
        self.spinning.replace(Some((stream, flag)));
        Ok(())
    }

    fn is_spinning(&self) -> bool {
        self.spinning.borrow().as_ref().is_some_and(|(stream, _)| {
            // SAFETY: the stream is alive.
            (unsafe { sys::cuStreamQuery(stream.cu_stream()) }) == CUresult::CUDA_ERROR_NOT_READY
        })
    }

    fn end_spin(&self) -> Result<()> {
        let Some((stream, flag)) = self.spinning.take() else {
            return Ok(());
        };
        // SAFETY: the block is live, and only the kernel reads it.
        unsafe { flag.start.write_volatile(1) };
        self.call(|| stream.synchronize())
    }

    fn library(&self) -> Result<String> {
        Ok(self.cublas()?.name().to_owned())
    }

    fn multiply(&self, product: Product) -> Result<()> {
        // A fault in an earlier kernel reaches cuBLAS as a status that hides it.
        let multiplied = self.cublas()?.multiply(product);
        multiplied.or_else(|halt| self.synchronize().and(Err(halt)))
    }

    fn synchronize(&self) -> Result<()> {
        // SAFETY: the default stream always exists.
        self.call(|| unsafe { result::stream::synchronize(null_mut()) })
    }
}

struct HostWords {
    start: *mut u64,
    words: usize,
    _context: Arc<CudaContext>,
}

impl Deref for HostWords {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        // SAFETY: the block is initialised, and lives until this is dropped.
        unsafe { std::slice::from_raw_parts(self.start, self.words) }
    }
}

impl DerefMut for HostWords {
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: as in `deref`, and this is its only owner.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.words) }
    }
}

impl Drop for HostWords {
    fn drop(&mut self) {
        // SAFETY: the block came from `malloc_host`, and is freed once.
        let _ = unsafe { result::free_host(self.start.cast()) };
    }
}
