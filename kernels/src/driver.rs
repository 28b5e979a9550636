//! Starts the CUDA driver library and finds its GPUs.

#![allow(unsafe_code)]

use std::{
    ffi::CStr,
    ptr::null_mut,
    sync::{Arc, LazyLock},
};

use cudarc::driver::{
    CudaContext, DriverError, result,
    sys::{self, CUdevice_attribute as Attribute},
};
use gpunode_core::pci::PciAddress;
use libloading::Library;
use serde::{Deserialize, Serialize};

const STUB: sys::CUresult = sys::CUresult::CUDA_ERROR_STUB_LIBRARY;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error, Serialize, Deserialize)]
pub enum CudaError {
    #[error("libcuda.so.1 is not installed")]
    NoLibrary,
    #[error(
        "a toolkit's stub libcuda.so hides the driver's library; take its folder out of /etc/ld.so.conf.d"
    )]
    HiddenByStub,
    #[error("CUDA error {code} ({name})")]
    Call { code: u32, name: String },
}

impl From<DriverError> for CudaError {
    fn from(error: DriverError) -> Self {
        let name = error
            .error_name()
            .map_or("unnamed".into(), CStr::to_string_lossy);
        Self::Call {
            code: error.0 as u32,
            name: name.into_owned(),
        }
    }
}

/// A device as CUDA lists it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaGpu {
    pub ordinal: u32,
    pub pci: PciAddress,
    /// Whether a watchdog limits how long a kernel may run.
    pub kernel_timeout: bool,
    pub compute_capability: (u32, u32),
}

/// The library that users' programs load. It comes first, since a stub goes by the same soname.
static DRIVER: LazyLock<Option<Library>> = LazyLock::new(|| {
    // SAFETY: loading libcuda runs only the driver's own initialisers.
    unsafe { Library::new("libcuda.so.1") }.ok()
});

fn start() -> Result<(), CudaError> {
    let driver = DRIVER.as_ref().ok_or(CudaError::NoLibrary)?;
    match result::init() {
        // cudarc prefers `libcuda.so`. The node is at fault only if `driver` is a stub too.
        Err(DriverError(STUB)) if !is_stub(driver) => Err(CudaError::HiddenByStub),
        started => Ok(started?),
    }
}

fn is_stub(library: &Library) -> bool {
    // SAFETY: `cuInit` has this signature.
    unsafe {
        let init = library.get::<unsafe extern "C" fn(u32) -> u32>(b"cuInit");
        init.is_ok_and(|init| init(0) == STUB as u32)
    }
}

/// The newest CUDA that the driver supports, as 1000 × major + 10 × minor.
pub fn version() -> Result<u32, CudaError> {
    start()?;
    let mut version = 0;
    // SAFETY: the pointer is to a live integer.
    unsafe { sys::cuDriverGetVersion(&raw mut version) }.result()?;
    Ok(version.cast_unsigned())
}

/// Lists the visible devices. It creates no context, so it takes nothing from a job.
pub fn list() -> Result<Vec<CudaGpu>, CudaError> {
    start()?;
    (0..result::device::get_count()?).map(describe).collect()
}

fn describe(ordinal: i32) -> Result<CudaGpu, CudaError> {
    let device = result::device::get(ordinal)?;
    // SAFETY: `device` came from the driver just above.
    let attribute =
        |which| unsafe { result::device::get_attribute(device, which) }.map(i32::cast_unsigned);
    Ok(CudaGpu {
        ordinal: ordinal.cast_unsigned(),
        pci: PciAddress {
            domain: attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID)?,
            bus: attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_BUS_ID)? as u8,
            device: attribute(Attribute::CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID)? as u8,
            function: 0,
        },
        kernel_timeout: attribute(Attribute::CU_DEVICE_ATTRIBUTE_KERNEL_EXEC_TIMEOUT)? != 0,
        compute_capability: (
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?,
        ),
    })
}

/// Has the driver compile `ptx` into its cache, for a `cuModuleLoadData` that follows. That call
/// would hold up the whole context while it compiles, and these run side by side with any other.
pub(crate) fn compile_ahead(context: &CudaContext, ptx: &CStr) {
    let has_cache = std::env::var_os("CUDA_CACHE_DISABLE").is_none();
    if !has_cache
        || !version().is_ok_and(|cuda| cuda >= 12_000)
        || context.bind_to_thread().is_err()
    {
        return;
    }
    let (mut library, mut module) = (null_mut(), null_mut());
    // SAFETY: the PTX ends in a NUL, there are no options, and the driver has these calls. The library
    // stays loaded, since unloading would wait for the GPU. An error comes again in the real load.
    unsafe {
        let code = ptx.as_ptr().cast();
        let loaded = sys::cuLibraryLoadData(
            &raw mut library,
            code,
            null_mut(),
            null_mut(),
            0,
            null_mut(),
            null_mut(),
            0,
        );
        if loaded.result().is_ok() {
            let _ = sys::cuLibraryGetModule(&raw mut module, library);
        }
    }
}

/// A context on a visible device. A worker's `CUDA_VISIBLE_DEVICES` names its GPUs by UUID.
///
/// It lasts as long as the process, and so does its memory. Releasing it first only takes longer.
pub(crate) fn open(ordinal: usize) -> Result<Arc<CudaContext>, CudaError> {
    start()?;
    let context = CudaContext::new(ordinal)?;
    std::mem::forget(Arc::clone(&context));
    Ok(context)
}
