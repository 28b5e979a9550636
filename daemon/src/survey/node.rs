//! The parts of a node that are not plain files.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown},
    path::Path,
    time::Duration,
};

use gpunode_core::{
    rules::devices::{Access, DeviceFile, Found},
    text::one_line,
};
use gpunode_kernels::driver::{self, CudaError, CudaGpu};
use rustix::{
    fs::{CWD, FileType, Mode, major, makedev, minor, mknodat},
    io::Errno,
};

use super::files;
use crate::{
    Stop, command,
    platform::{Machine, Platform},
};

/// Loading the module starts every GPU's firmware.
const MODPROBE_LIMIT: Duration = Duration::from_secs(120);

pub trait Node {
    fn find_device(&self, path: &Path) -> Found;

    /// Opens nothing, since that would start the GPU.
    fn device_access(&self, path: &Path) -> Access;

    /// Makes a node with the device's numbers, which no one can open yet.
    fn make_device(&self, path: &Path, device: DeviceFile) -> io::Result<()>;

    /// Sets the owner, group and mode.
    fn set_device_owner(&self, path: &Path, device: DeviceFile) -> io::Result<()>;

    fn load_module(&self, name: &str) -> Result<(), String>;

    /// What CUDA lists. Only workers call it.
    fn cuda_devices(&self) -> Result<Vec<CudaGpu>, CudaError>;
}

impl Node for Machine {
    fn find_device(&self, path: &Path) -> Found {
        match fs::symlink_metadata(path) {
            Ok(file) if file.file_type().is_char_device() => Found::Device(DeviceFile {
                major: major(file.rdev()),
                minor: minor(file.rdev()),
                uid: file.uid(),
                gid: file.gid(),
                mode: file.mode() & 0o777,
            }),
            Ok(_) => Found::SomethingElse,
            Err(_) => Found::Nothing,
        }
    }

    fn device_access(&self, path: &Path) -> Access {
        use rustix::fs::{Access as Wish, access};
        match access(path, Wish::READ_OK | Wish::WRITE_OK) {
            Err(Errno::PERM) => Access::Withheld,
            Err(Errno::ACCESS) => Access::Denied,
            _ => Access::Allowed,
        }
    }

    fn make_device(&self, path: &Path, device: DeviceFile) -> io::Result<()> {
        let number = makedev(device.major, device.minor);
        Ok(mknodat(
            CWD,
            path,
            FileType::CharacterDevice,
            Mode::empty(),
            number,
        )?)
    }

    fn set_device_owner(&self, path: &Path, device: DeviceFile) -> io::Result<()> {
        lchown(path, Some(device.uid), Some(device.gid))?;
        fs::set_permissions(path, Permissions::from_mode(device.mode))
    }

    fn load_module(&self, name: &str) -> Result<(), String> {
        let program = Some(files::text(self.path("/proc/sys/kernel/modprobe")))
            .filter(|path| !path.is_empty())
            .unwrap_or_else(|| "/sbin/modprobe".into());
        match command::run(
            command::clean(&program).arg(name),
            MODPROBE_LIMIT,
            &Stop::default(),
        ) {
            Ok(finished) if finished.succeeded() => Ok(()),
            Ok(finished) if finished.status.is_none() => Err(format!("{program} hangs")),
            Ok(finished) => Err(one_line(&finished.stderr)),
            Err(error) => Err(format!("cannot run {program}: {error}")),
        }
    }

    fn cuda_devices(&self) -> Result<Vec<CudaGpu>, CudaError> {
        driver::list()
    }
}
