//! Starts each kernel in the shape that it is written for.

#![allow(unsafe_code)]

use std::{
    cell::Cell,
    ffi::{CStr, c_void},
    mem::MaybeUninit,
    ptr::{self, null_mut},
};

use cudarc::driver::{
    CudaStream, result,
    sys::{self, CUfunction_attribute::*},
};
use gpunode_core::burn::Halt;

use super::{context::Context, ledger, modules::Modules, pinned::HostWords};
use crate::burn::{
    chains::Support,
    device::{Chains, Kernel, Outputs, Program, Result, Spin},
};

/// These mirror constants in `kernels/cuda/burn`.
const THREADS: u32 = 256;
const MEMORY_BLOCK_WORDS: u64 = 512;
const ADDENDS_BLOCK_ELEMENTS: u64 = 4096;
const CHECKED_COLUMNS: u64 = 32;
const WEIGHED_TERMS: u64 = 1024;
/// A tensor map shows memory as rows of this many bytes, and a copy takes four.
const TENSOR_ROW_BYTES: u64 = 128;

struct Launch {
    name: &'static CStr,
    grid: (u64, u64),
    threads: u32,
    shared_bytes: u32,
    stream: sys::CUstream,
}

impl Launch {
    fn new(name: &'static CStr, grid: (u64, u64)) -> Self {
        Self {
            name,
            grid,
            threads: THREADS,
            shared_bytes: 0,
            stream: null_mut(),
        }
    }

    fn check(name: &'static CStr, outputs: Outputs) -> Self {
        let columns = outputs.columns.div_ceil(CHECKED_COLUMNS);
        Self::new(name, (outputs.rows.div_ceil(THREADS.into()), columns))
    }
}

fn argument<T>(value: &T) -> *mut c_void {
    ptr::from_ref(value).cast_mut().cast()
}

/// The parameter of a family's kernel. Addresses depend on the last two, so no caller chooses them.
#[repr(C)]
struct ChainsParameter {
    job: Chains,
    tensor_map: u64,
    /// A zero that the compiler does not know of.
    zero: u64,
}

pub(super) struct Kernels {
    context: Context,
    pub modules: Modules,
    /// The copy engine's description of the chains' memory. It is not in the ledger, so that no
    /// other work can change it.
    tensor_map: Cell<Option<u64>>,
}

impl Kernels {
    pub(super) fn new(context: Context) -> Self {
        Self {
            modules: Modules::new(context.clone()),
            tensor_map: Cell::new(None),
            context,
        }
    }

    pub(super) fn launch(&self, kernel: Kernel) -> Result<()> {
        let facts = &self.context.facts;
        ledger::check(kernel.footprint(facts), self.context.driver.ordinal())?;
        let each_sm = (facts.sms.into(), 1);
        let chains;
        let (launch, job) = match &kernel {
            Kernel::Spread(job) => (Launch::new(c"spread", (job.rows, 1)), argument(job)),
            Kernel::Weigh(job) => {
                let lanes = if job.term_stride == 1 { 32 } else { 1 };
                let blocks = (job.count * lanes).div_ceil(THREADS.into());
                let grid = (blocks, job.terms.div_ceil(WEIGHED_TERMS * lanes));
                (Launch::new(c"weigh", grid), argument(job))
            }
            Kernel::CheckExact(job) => (Launch::check(c"check_exact", job.outputs), argument(job)),
            Kernel::CheckRotated(job) => {
                (Launch::check(c"check_rotated", job.outputs), argument(job))
            }
            Kernel::Memory(job) => {
                let blocks = job.span.words.div_ceil(MEMORY_BLOCK_WORDS);
                (Launch::new(c"memory_pass", (blocks, 1)), argument(job))
            }
            Kernel::Addends(job) => {
                let blocks = job.elements.div_ceil(ADDENDS_BLOCK_ELEMENTS);
                (
                    Launch::new(c"addends", (blocks, job.segments)),
                    argument(job),
                )
            }
            Kernel::Load(_, job) => {
                let launch = Launch {
                    shared_bytes: facts.shared_bytes_beside_spin(),
                    ..Launch::new(c"multiply_and_hash", each_sm)
                };
                (launch, argument(job))
            }
            Kernel::Chains(family, threads, job) => {
                if !family.keeps_within(job, *threads, facts.sms) {
                    return Err(Halt::Broken("the sizes do not suit the kernel".into()));
                }
                match family.support {
                    Support::Constants => self.copy_constants(kernel.program(), job)?,
                    Support::BulkCopies => self.write_tensor_map(job)?,
                    Support::Nothing | Support::Clusters | Support::Warpgroups => {}
                }
                let launch = Launch {
                    threads: *threads,
                    shared_bytes: job.shared_bytes as u32,
                    ..Launch::new(c"chains", each_sm)
                };
                chains = ChainsParameter {
                    job: *job,
                    tensor_map: self.tensor_map.get().unwrap_or(0),
                    zero: 0,
                };
                (launch, argument(&chains))
            }
        };
        self.start(kernel.program(), &launch, &mut [job])
    }

    /// The kernel ends once `stop` is not zero.
    pub(super) fn launch_spin(
        &self,
        spin: Spin,
        stop: &HostWords,
        stream: &CudaStream,
    ) -> Result<()> {
        ledger::check([spin.footprint()], self.context.driver.ordinal())?;
        let stop = stop.device_address()?;
        let launch = Launch {
            threads: 1,
            stream: stream.cu_stream(),
            ..Launch::new(c"spin", (1, 1))
        };
        // An SM cannot move the line between its cache and its shared memory under a running block.
        // The oldest GPUs have no such line, and refuse.
        let function = self.modules.get(Program::Spin)?.function(launch.name);
        let carve_out = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        // SAFETY: the function's module stays loaded.
        let _ = self
            .context
            .call(|| unsafe { result::function::set_function_attribute(function, carve_out, 100) });
        self.start(
            Program::Spin,
            &launch,
            &mut [argument(&spin), argument(&stop)],
        )
    }

    fn start(
        &self,
        program: Program,
        launch: &Launch,
        arguments: &mut [*mut c_void],
    ) -> Result<()> {
        let function = self.modules.get(program)?.function(launch.name);
        let grid = (launch.grid.0 as u32, launch.grid.1 as u32, 1);
        // SAFETY: each argument points to a live value with the layout of the kernel's parameter,
        // and the ledger holds the kernel's footprint.
        self.context.call(|| unsafe {
            if launch.shared_bytes > 48 << 10 {
                let limit = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
                result::function::set_function_attribute(
                    function,
                    limit,
                    launch.shared_bytes.cast_signed(),
                )?;
            }
            result::launch_kernel(
                function,
                grid,
                (launch.threads, 1, 1),
                launch.shared_bytes,
                launch.stream,
                arguments,
            )
        })
    }

    fn copy_constants(&self, program: Program, job: &Chains) -> Result<()> {
        let (module, mut address, mut bytes) = (self.modules.get(program)?, 0, 0);
        // SAFETY: the module stays loaded, and the pointers are to live integers.
        self.context.call(|| unsafe {
            sys::cuModuleGetGlobal_v2(
                &raw mut address,
                &raw mut bytes,
                module.handle,
                c"constants".as_ptr(),
            )
            .result()
        })?;
        // SAFETY: the constants are shorter than any table that suits the kernel.
        self.context
            .call(|| unsafe { result::memcpy_dtod_async(address, job.table, bytes, null_mut()) })
    }

    fn write_tensor_map(&self, job: &Chains) -> Result<()> {
        let bytes = job.table_bytes + u64::from(self.context.facts.sms) * job.scratch_bytes;
        let row_words = TENSOR_ROW_BYTES / 4;
        let mut map = MaybeUninit::<sys::CUtensorMap>::zeroed();
        // SAFETY: the arrays have the lengths that two dimensions ask for, and the host never
        // dereferences the device's address. A map is plain words, for which zero is valid.
        let map = self.context.call(|| unsafe {
            sys::cuTensorMapEncodeTiled(
                map.as_mut_ptr(),
                sys::CUtensorMapDataType::CU_TENSOR_MAP_DATA_TYPE_UINT32,
                2,
                ptr::without_provenance_mut(job.table as usize),
                [row_words, bytes / TENSOR_ROW_BYTES].as_ptr(),
                [TENSOR_ROW_BYTES].as_ptr(),
                [row_words as u32, 4].as_ptr(),
                [1, 1].as_ptr(),
                sys::CUtensorMapInterleave::CU_TENSOR_MAP_INTERLEAVE_NONE,
                sys::CUtensorMapSwizzle::CU_TENSOR_MAP_SWIZZLE_NONE,
                sys::CUtensorMapL2promotion::CU_TENSOR_MAP_L2_PROMOTION_NONE,
                sys::CUtensorMapFloatOOBfill::CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
            )
            .result()?;
            Ok(map.assume_init())
        })?;
        let address = match self.tensor_map.get() {
            Some(address) => address,
            None => self.context.allocate(size_of_val(&map) as u64)?,
        };
        self.tensor_map.set(Some(address));
        // SAFETY: the address has room for a map, and the call is done with ours when it returns.
        self.context
            .call(|| unsafe { result::memcpy_htod_sync(address, &map.opaque) })
    }
}
