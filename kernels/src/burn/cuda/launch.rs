//! Starts each kernel in the shape that it is written for.

#![allow(unsafe_code)]

use std::{
    ffi::{CStr, c_void},
    mem::MaybeUninit,
    ptr::{self, null_mut},
};

use cudarc::driver::{
    result,
    sys::{self, CUfunction_attribute::*},
};

use super::Cuda;
use crate::burn::{
    chains::Support,
    device::{Chains, Device, Kernel, Outputs, Program, Region, Result, Spin},
};

/// These mirror constants in `kernels/cuda/burn`.
const THREADS: u32 = 256;
const MEMORY_BLOCK_WORDS: u64 = 512;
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

impl Cuda {
    pub(super) fn launch_kernel(&self, kernel: Kernel) -> Result<()> {
        let each_sm = (self.facts.sms.into(), 1);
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
            Kernel::Load(_, job) => {
                let launch = Launch {
                    shared_bytes: self.facts.shared_bytes_beside_spin(),
                    ..Launch::new(c"multiply_and_hash", each_sm)
                };
                (launch, argument(job))
            }
            Kernel::Chains(family, threads, job) => {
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
                (launch, argument(job))
            }
        };
        self.start(kernel.program(), &launch, &mut [job])
    }

    /// `stop` is the device's address of a word that ends the kernel once it is not zero.
    pub(super) fn launch_spin(&self, spin: Spin, stop: u64, stream: sys::CUstream) -> Result<()> {
        let launch = Launch {
            threads: 1,
            stream,
            ..Launch::new(c"spin", (1, 1))
        };
        // An SM cannot move the line between its cache and its shared memory under a running block.
        // The oldest GPUs have no such line, and refuse.
        let function = self.modules.get(Program::Spin)?.function(launch.name);
        let carve_out = CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT;
        // SAFETY: the function's module stays loaded.
        let _ = self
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
        // SAFETY: each argument points to a live value with the layout of the kernel's parameter.
        self.call(|| unsafe {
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
        self.call(|| unsafe {
            sys::cuModuleGetGlobal_v2(
                &raw mut address,
                &raw mut bytes,
                module.handle,
                c"constants".as_ptr(),
            )
            .result()
        })?;
        let table = Region {
            address: job.table,
            bytes: bytes as u64,
        };
        self.copy(address, table)
    }

    fn write_tensor_map(&self, job: &Chains) -> Result<()> {
        let bytes = job.table_bytes + u64::from(self.facts.sms) * job.scratch_bytes;
        let row_words = TENSOR_ROW_BYTES / 4;
        let mut map = MaybeUninit::<sys::CUtensorMap>::zeroed();
        // SAFETY: the arrays have the lengths that two dimensions ask for, and the host never
        // dereferences the device's address. A map is plain words, for which zero is valid.
        let map = self.call(|| unsafe {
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
        self.write(job.tensor_map, bytemuck::cast_slice(&map.opaque))
    }
}
