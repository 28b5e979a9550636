//! The host's CPUs, memory, NVMe drive and mounts.

use std::{fs, io, path::Path, thread, time::Duration};

use gpunode_core::host::Space;
use gpunoded::platform::Platform;

use super::SimNode;

const ROOMY: Space = Space {
    size_bytes: 1 << 40,
    free_bytes: 1 << 39,
    inodes: 1 << 20,
    free_inodes: 1 << 19,
};

impl SimNode {
    /// Gives the host 4 CPUs, 2015 GiB in one module that EDAC watches, and the drive `nvme0`.
    pub fn fit_host_parts(&self) -> io::Result<()> {
        self.write("/sys/devices/system/cpu/online", "0-3\n")?;
        for cpu in 0..4 {
            let folder = format!("/sys/devices/system/cpu/cpu{cpu}");
            self.write(&format!("{folder}/topology/physical_package_id"), cpu / 2)?;
            self.write(&format!("{folder}/thermal_throttle/core_throttle_count"), 0)?;
            self.write(
                &format!("{folder}/thermal_throttle/package_throttle_count"),
                0,
            )?;
        }
        self.set_memory_gib(2015)?;
        self.write(
            "/sys/devices/system/edac/mc/mc0/dimm0/dimm_label",
            "CPU0_DIMM_A1\n",
        )?;
        self.set_memory_errors(0, 0)?;
        for (file, text) in [
            ("transport", "pcie\n"),
            ("state", "live\n"),
            ("serial", "S6CKNT0W  \n"),
        ] {
            self.write(&format!("/sys/class/nvme/nvme0/{file}"), text)?;
        }
        self.set_drive_warning(0)
    }

    pub fn set_memory_gib(&self, gib: u64) -> io::Result<()> {
        self.write(
            "/proc/meminfo",
            format!("MemTotal:  {} kB\nHardwareCorrupted:  0 kB\n", gib << 20),
        )
    }

    pub fn set_memory_errors(&self, corrected: u64, uncorrected: u64) -> io::Result<()> {
        for start in ["dimm0/dimm_", ""] {
            self.write(
                &format!("/sys/devices/system/edac/mc/mc0/{start}ce_count"),
                corrected,
            )?;
            self.write(
                &format!("/sys/devices/system/edac/mc/mc0/{start}ue_count"),
                uncorrected,
            )?;
        }
        Ok(())
    }

    /// The drive's device file holds its SMART log.
    pub fn set_drive_warning(&self, bits: u8) -> io::Result<()> {
        self.write_bytes("/dev/nvme0", &[bits], 0o600)
    }

    /// Replaces the mount table with these paths and their options.
    pub fn set_mounts(&self, mounts: &[(&str, &str)]) -> io::Result<()> {
        let line =
            |(path, options): &(&str, &str)| format!("nas:{path} {path} nfs4 {options} 0 0\n");
        self.write("/proc/1/mounts", String::from_iter(mounts.iter().map(line)))
    }

    pub fn set_space(&self, mount: &str, space: Space) -> io::Result<()> {
        self.write(&format!("{mount}/.space"), serde_json::to_string(&space)?)
    }

    /// While it is stuck, each process that asks for its space waits, and leaves its pid.
    pub fn set_stuck(&self, mount: &str, is_stuck: bool) -> io::Result<()> {
        match is_stuck {
            true => fs::create_dir_all(self.path(&format!("{mount}/.waiting"))),
            false => self.remove(&format!("{mount}/.waiting")),
        }
    }

    /// How many processes have come to wait for the stuck `mount`.
    pub fn waiting_for(&self, mount: &str) -> usize {
        fs::read_dir(self.path(&format!("{mount}/.waiting"))).map_or(0, Iterator::count)
    }
}

pub(super) fn space(mount: &Path) -> io::Result<Space> {
    let mark = mount.join(format!(".waiting/{}", std::process::id()));
    if fs::write(&mark, "").is_ok() {
        while mark.exists() {
            thread::sleep(Duration::from_millis(20));
        }
    }
    match fs::read(mount.join(".space")) {
        Ok(json) => Ok(serde_json::from_slice(&json)?),
        Err(_) => Ok(ROOMY),
    }
}
