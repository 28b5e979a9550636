//! A real GPU, through the CUDA driver. All work goes to the context's default stream.

#![allow(unsafe_code)]

use std::{
    cell::{OnceCell, RefCell},
    collections::HashMap,
    ffi::{CStr, c_void},
    ops::{Deref, DerefMut},
    path::PathBuf,
    ptr::{self, null_mut},
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use cudarc::driver::{
    CudaContext, DriverError, result,
    sys::{self, CUdevice_attribute as Attribute, CUresult},
};
use gpunode_core::burn::Halt;

use super::{
    cublas::Cublas,
    device::{Device, Facts, Kernel, Outputs, Pinned, PowerPass, Product, Region, Result, Spin},
};
use crate::driver::{self, CudaError};

/// These mirror constants in `kernels/cuda/burn`.
const THREADS: u32 = 256;
const MEMORY_BLOCK_WORDS: u64 = 512;
const CHECKED_COLUMNS: u64 = 32;

macro_rules! ptx {
    ($name:literal) => {
        concat!(
            include_str!(concat!("../../ptx/burn/", $name, ".ptx")),
            "\0"
        )
    };
}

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
    Ok(Box::new(Cuda::open(ordinal, cublas_dirs)?))
}

fn facts(context: &CudaContext) -> std::result::Result<Facts, DriverError> {
    let get = |attribute| context.attribute(attribute).map(i32::cast_unsigned);
    let hertz = |attribute| get(attribute).map(|kilohertz| 1e3 * f64::from(kilohertz));
    let bus_bytes = get(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? / 8;
    context.bind_to_thread()?;
    Ok(Facts {
        compute_capability: (
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
        cuda_version: 0,
        sms: get(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?,
        block_threads: 1024,
        shared_bytes: get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?.max(
            get(Attribute::CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?,
        ),
        memory_bytes: result::mem_get_info()?.1 as u64,
        sm_clock_hz: hertz(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)?,
        memory_bytes_per_second: 2.0
            * hertz(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)?
            * f64::from(bus_bytes),
    })
}

struct Cuda {
    facts: Facts,
    opened: Instant,
    /// Compiled at first use, since the driver's JIT is much of a quick test's time.
    modules: RefCell<HashMap<&'static str, sys::CUmodule>>,
    functions: RefCell<HashMap<&'static CStr, sys::CUfunction>>,
    cublas_dirs: Vec<PathBuf>,
    cublas: OnceCell<Result<Cublas>>,
    context: Arc<CudaContext>,
}

struct Launch {
    ptx: &'static str,
    name: &'static CStr,
    grid: (u64, u64),
    threads: u32,
    shared_bytes: u32,
}

impl Launch {
    fn new(ptx: &'static str, name: &'static CStr, blocks: u64) -> Self {
        Self {
            ptx,
            name,
            grid: (blocks, 1),
            threads: THREADS,
            shared_bytes: 0,
        }
    }

    fn check(name: &'static CStr, outputs: Outputs) -> Self {
        Self {
            grid: (
                outputs.rows.div_ceil(THREADS.into()),
                outputs.columns.div_ceil(CHECKED_COLUMNS),
            ),
            ..Self::new(ptx!("product"), name, 0)
        }
    }
}

fn argument<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

impl Cuda {
    fn open(ordinal: usize, cublas_dirs: &[PathBuf]) -> Result<Self> {
        let context = driver::open(ordinal)?;
        Ok(Self {
            facts: Facts {
                cuda_version: driver::version()?,
                ..facts(&context).map_err(halt)?
            },
            context,
            opened: Instant::now(),
            modules: RefCell::default(),
            functions: RefCell::default(),
            cublas_dirs: cublas_dirs.to_vec(),
            cublas: OnceCell::new(),
        })
    }

    /// Makes a driver call with this device's context current.
    fn call<T>(&self, call: impl FnOnce() -> std::result::Result<T, DriverError>) -> Result<T> {
        self.context
            .bind_to_thread()
            .and_then(|()| call())
            .map_err(halt)
    }

    fn module(&self, ptx: &'static str) -> Result<sys::CUmodule> {
        if let Some(&module) = self.modules.borrow().get(ptx) {
            return Ok(module);
        }
        // SAFETY: the PTX ends in a NUL.
        let module = self.call(|| unsafe { result::module::load_data(ptx.as_ptr().cast()) })?;
        self.modules.borrow_mut().insert(ptx, module);
        Ok(module)
    }

    fn function(&self, launch: &Launch) -> Result<sys::CUfunction> {
        if let Some(&function) = self.functions.borrow().get(launch.name) {
            return Ok(function);
        }
        let module = self.module(launch.ptx)?;
        // SAFETY: the module stays loaded for the life of the context.
        let function = self.call(|| unsafe {
            let function = result::module::get_function(module, launch.name.into())?;
            if launch.shared_bytes > 48 << 10 {
                let limit =
                    sys::CUfunction_attribute::CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                result::function::set_function_attribute(
                    function,
                    limit,
                    launch.shared_bytes.cast_signed(),
                )?;
            }
            Ok(function)
        })?;
        self.functions.borrow_mut().insert(launch.name, function);
        Ok(function)
    }

    fn start(&self, launch: &Launch, arguments: &mut [*mut c_void]) -> Result<()> {
        let function = self.function(launch)?;
        let grid = (launch.grid.0 as u32, launch.grid.1 as u32, 1);
        // SAFETY: each argument points to a live value with the layout of the kernel's parameter.
        self.call(|| unsafe {
            result::launch_kernel(
                function,
                grid,
                (launch.threads, 1, 1),
                launch.shared_bytes,
                null_mut(),
                arguments,
            )
        })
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

    fn launch(&self, kernel: Kernel) -> Result<()> {
        let (launch, job) = match &kernel {
            Kernel::Spread(job) => (
                Launch::new(ptx!("product"), c"spread", job.rows),
                argument(job),
            ),
            Kernel::CheckExact(job) => (Launch::check(c"check_exact", job.outputs), argument(job)),
            Kernel::CheckRotated(job) => {
                (Launch::check(c"check_rotated", job.outputs), argument(job))
            }
            Kernel::Memory(job) => {
                let blocks = job.span.words.div_ceil(MEMORY_BLOCK_WORDS);
                (
                    Launch::new(ptx!("memory"), c"memory_pass", blocks),
                    argument(job),
                )
            }
            Kernel::Power(job) => {
                let blocks = job.span.words.div_ceil(PowerPass::BLOCK_WORDS);
                let ptx = match self.facts.compute_capability {
                    (..7, _) => ptx!("power"),
                    (7, ..5) => ptx!("power_volta"),
                    _ => ptx!("power_tensor"),
                };
                (Launch::new(ptx, c"power_pass", blocks), argument(job))
            }
            Kernel::Signatures(job) => {
                let ptx = if self.facts.has_tensor_cores() {
                    ptx!("sm_tensor")
                } else {
                    ptx!("sm")
                };
                let launch = Launch {
                    threads: self.facts.block_threads,
                    shared_bytes: 4 * job.shared_words as u32,
                    ..Launch::new(ptx, c"signatures", job.blocks)
                };
                (launch, argument(job))
            }
        };
        self.start(&launch, &mut [job])
    }

    fn spin(&self, spin: Spin, go_on: &mut dyn FnMut() -> bool) -> Result<()> {
        let flag = self.host_words(1)?;
        let mut mapped = 0;
        // SAFETY: the block was allocated as mapped.
        self.call(|| unsafe {
            sys::cuMemHostGetDevicePointer_v2(&raw mut mapped, flag.start.cast(), 0).result()
        })?;
        let launch = Launch {
            threads: 1,
            ..Launch::new(ptx!("spin"), c"spin", 1)
        };
        self.start(&launch, &mut [argument(&spin), argument(&mapped)])?;
        // Past its time the kernel is stuck, and then the wait must be silent.
        let overdue = Instant::now() + 2 * Duration::from_nanos(spin.nanoseconds);
        // SAFETY: the call takes no pointer.
        let running =
            || unsafe { sys::cuStreamQuery(null_mut()) } == CUresult::CUDA_ERROR_NOT_READY;
        while running() && Instant::now() < overdue && go_on() {
            thread::sleep(Duration::from_millis(10));
        }
        // SAFETY: the block is live, and only the kernel reads it.
        unsafe { flag.start.write_volatile(1) };
        self.synchronize()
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
        self.call(result::ctx::synchronize)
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

#[cfg(test)]
mod tests {
    use gpunode_core::{burn::Step, job::Test};

    use super::*;

    /// Runs the tests whose kernels differ by generation, as a GPU of `generation` would run them.
    fn pass_as(generation: (u32, u32), shared_kib: u32) {
        let mut cuda = Cuda::open(0, &[]).unwrap();
        if cuda.facts.compute_capability < generation {
            return;
        }
        cuda.facts.compute_capability = generation;
        cuda.facts.shared_bytes = cuda.facts.shared_bytes.min(shared_kib << 10);
        let device: [Box<dyn Device>; 1] = [Box::new(cuda)];
        for test in [Test::Sm, Test::Selftest, Test::Power] {
            let step = Step {
                test,
                duration: Duration::from_secs(1),
                complete: true,
                takes_spare_time: false,
            };
            let measured = crate::burn::run(&device, step, 1, &|_| Ok(()));
            println!("{generation:?} {test}: {}", measured.coverage);
            assert_eq!(measured.halt, None, "{test} as {generation:?}");
            assert_eq!(measured.missed, [""; 0], "{test} as {generation:?}");
            assert!(measured.work > 0.0, "{test} as {generation:?}");
        }
    }

    #[test]
    #[ignore = "needs a GPU"]
    fn the_kernels_for_older_generations_pass_and_catch_planted_errors() {
        pass_as((5, 0), 48);
        pass_as((7, 0), 96);
        pass_as((7, 5), 64);
    }
}
