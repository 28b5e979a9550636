//! One toolkit's own NVRTC, loaded by its path.

#![allow(unsafe_code)]

use std::{
    ffi::{CString, c_char, c_int, c_void},
    mem::ManuallyDrop,
    path::Path,
    ptr,
};

use gpunode_core::toolchain::Stage;
use libloading::{Error, Library};

use super::failure::not_loaded;

type Handle = *mut c_void;
type Texts = *const *const c_char;
type Create =
    unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int;

/// Machine code for `architecture`, or PTX from an NVRTC too old to make any. An error is the
/// compiler's log. The library stays loaded, so each call belongs in a worker of its own.
pub fn compile(
    library: &Path,
    source: &str,
    architecture: u32,
    debug: bool,
) -> Result<Vec<u8>, String> {
    let source = CString::new(source).map_err(|error| error.to_string())?;
    let attempt = || {
        // SAFETY: loading NVRTC runs only its own initialisers, and it is never unloaded.
        let library = ManuallyDrop::new(unsafe { Library::new(library) }?);
        // SAFETY: the symbol is looked for, not used.
        let native = unsafe { library.get::<*const c_void>("nvrtcGetCUBIN") }.is_ok();
        let (target, product) = if native {
            ("sm", "CUBIN")
        } else {
            ("compute", "PTX")
        };
        let target = format!("--gpu-architecture={target}_{architecture}\0");
        let mut options = vec![target.as_ptr().cast::<c_char>()];
        options.extend(debug.then_some(c"--device-debug".as_ptr()));

        let mut program = ptr::null_mut();
        // SAFETY: these are the signatures of nvrtc.h; every text ends in a zero byte and outlives
        // the calls, and a program that was not created is null, which NVRTC refuses.
        let status = unsafe {
            let create: Create = *library.get("nvrtcCreateProgram")?;
            let compile: unsafe extern "C" fn(Handle, c_int, Texts) -> c_int =
                *library.get("nvrtcCompileProgram")?;
            let (name, none) = (c"probes.cu".as_ptr(), ptr::null());
            create(&raw mut program, source.as_ptr(), name, 0, none, none);
            compile(program, options.len() as c_int, options.as_ptr())
        };
        if status == 0 {
            return Ok(Ok(fetch(&library, program, product)?));
        }
        let log = fetch(&library, program, "ProgramLog")?;
        let log = String::from_utf8_lossy(&log);
        Ok(Err(format!("{log} (NVRTC status {status})")))
    };
    attempt().unwrap_or_else(|error: Error| Err(not_loaded(Stage::Compile, &error).message))
}

/// Calls `nvrtcGet<what>Size` and then `nvrtcGet<what>`.
fn fetch(library: &Library, program: Handle, what: &str) -> Result<Vec<u8>, Error> {
    // SAFETY: these are the signatures of nvrtc.h, and the buffer has the size that NVRTC asks for.
    unsafe {
        let measure: unsafe extern "C" fn(Handle, *mut usize) -> c_int =
            *library.get(format!("nvrtcGet{what}Size").as_str())?;
        let copy: unsafe extern "C" fn(Handle, *mut u8) -> c_int =
            *library.get(format!("nvrtcGet{what}").as_str())?;
        let mut size = 0;
        measure(program, &raw mut size);
        let mut bytes = vec![0; size];
        if size > 0 {
            copy(program, bytes.as_mut_ptr());
        }
        Ok(bytes)
    }
}
