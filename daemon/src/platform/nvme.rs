//! The SMART log of an NVMe drive, through the admin command of Linux's nvme_ioctl.h.

#![allow(unsafe_code)]

use std::{
    ffi::c_void,
    fs::File,
    io::{self, ErrorKind},
    path::Path,
};

use rustix::ioctl::{Ioctl, IoctlOutput, Opcode, ioctl, opcode};

const GET_LOG_PAGE: u8 = 2;
const SMART_LOG: u32 = 2;
const ALL_NAMESPACES: u32 = u32::MAX;
/// Leaves the drive's pending health event to whoever waits for it.
const RETAIN_EVENT: u32 = 1 << 15;
const LOG_BYTES: usize = 512;

/// `struct nvme_passthru_cmd`.
#[repr(C)]
#[derive(Default)]
struct AdminCommand {
    opcode: u8,
    flags: u8,
    reserved: u16,
    namespace: u32,
    words_2_and_3: [u32; 2],
    metadata: u64,
    data: u64,
    metadata_length: u32,
    data_length: u32,
    words_10_to_15: [u32; 6],
    /// Left to the kernel, which resets the drive when it runs out.
    timeout_ms: u32,
    result: u32,
}

const _: () = assert!(size_of::<AdminCommand>() == 72);

// SAFETY: NVME_IOCTL_ADMIN_CMD takes a pointer to this structure, and returns the drive's status.
unsafe impl Ioctl for &mut AdminCommand {
    type Output = IoctlOutput;
    const IS_MUTATING: bool = true;

    fn opcode(&self) -> Opcode {
        opcode::read_write::<AdminCommand>(b'N', 0x41)
    }

    fn as_ptr(&mut self) -> *mut c_void {
        std::ptr::from_mut::<AdminCommand>(self).cast()
    }

    unsafe fn output_from_ptr(
        status: IoctlOutput,
        _: *mut c_void,
    ) -> rustix::io::Result<IoctlOutput> {
        Ok(status)
    }
}

pub(super) fn critical_warning(controller: &Path) -> io::Result<u8> {
    let controller = File::open(controller)?;
    let mut log = [0_u8; LOG_BYTES];
    let last_word = (LOG_BYTES / 4 - 1) as u32;
    // Drives older than NVMe 1.3 may refuse the flag.
    for flag in [RETAIN_EVENT, 0] {
        let mut command = AdminCommand {
            opcode: GET_LOG_PAGE,
            namespace: ALL_NAMESPACES,
            data: log.as_mut_ptr().expose_provenance() as u64,
            data_length: LOG_BYTES as u32,
            words_10_to_15: [last_word << 16 | flag | SMART_LOG, 0, 0, 0, 0, 0],
            ..AdminCommand::default()
        };
        // SAFETY: the command only reads from the drive, into `log`, which has the length that it
        // states and outlives the call.
        if unsafe { ioctl(&controller, &mut command) }? == 0 {
            return Ok(log[0]);
        }
    }
    Err(ErrorKind::Unsupported.into())
}
