//! The simulated node's files: /proc, /sys, /dev, the kernel log and NVML's readings.

use std::{
    ffi::OsString,
    io,
    path::{Path, PathBuf},
};

use gpunode_core::pci::PciAddress;
use gpunoded::platform::Platform;

/// Names the node's folder to every `gpunode-sim` process.
pub const NODE_VARIABLE: &str = "GPUNODE_SIM_NODE";

/// All of its state is in files, so that any process can look at it or break it.
#[derive(Debug, Clone)]
pub struct SimNode {
    root: PathBuf,
}

impl SimNode {
    /// Lays out a healthy node in the empty folder `root`.
    pub fn create(root: &Path, _gpus: usize) -> io::Result<Self> {
        let node = Self::at(root);
        std::fs::create_dir_all(node.path("/proc/sys/kernel/random"))?;
        std::fs::create_dir_all(node.path("/dev"))?;
        std::fs::write(node.path("/proc/sys/kernel/hostname"), "simulated-node\n")?;
        node.reboot()?;
        Ok(node)
    }

    pub fn at(root: &Path) -> Self {
        Self {
            root: root.to_owned(),
        }
    }

    /// Gives the node a new boot id and an empty kernel log, and ends what a reboot ends.
    pub fn reboot(&self) -> io::Result<()> {
        std::fs::write(self.path("/dev/kmsg"), "")?;
        std::fs::write(
            self.path("/proc/sys/kernel/random/boot_id"),
            format!("{:032x}\n", fastrand::u128(..)),
        )
    }

    pub fn uuid(gpu: usize) -> String {
        format!("GPU-51{gpu:02x}0000-0000-4000-8000-{gpu:012x}")
    }

    pub fn pci(gpu: usize) -> PciAddress {
        PciAddress {
            domain: 0,
            bus: 0x19 + 0x11 * gpu as u8,
            device: 0,
            function: 0,
        }
    }
}

impl gpunoded::survey::Node for SimNode {}

impl Platform for SimNode {
    fn root(&self) -> &Path {
        &self.root
    }

    fn nvml_library(&self) -> PathBuf {
        self.path("/usr/lib/libnvidia-ml.so.1")
    }

    fn worker_environment(&self) -> Vec<(OsString, OsString)> {
        vec![(NODE_VARIABLE.into(), self.root.clone().into())]
    }
}
