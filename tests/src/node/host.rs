//! The rest of the node: processes, systemd's links, NVSwitches and InfiniBand.

use std::{fs, io};

use gpunoded::platform::Platform;

use super::SimNode;

impl SimNode {
    /// Adds a process of root's that runs `program` and has `files` open, and gives its pid.
    pub fn start_process(&self, program: &str, files: &[&str]) -> io::Result<u32> {
        // Above any real pid, so that nothing can mistake it for one.
        let pid = fastrand::u32(5_000_000..10_000_000);
        for (number, file) in files.iter().enumerate() {
            self.link(&format!("/proc/{pid}/fd/{number}"), file)?;
        }
        self.link(&format!("/proc/{pid}/exe"), &format!("/usr/bin/{program}"))?;
        self.set_user(pid, 0)?;
        self.write(&format!("/proc/{pid}/comm"), format!("{program:.15}\n"))?;
        Ok(pid)
    }

    pub fn set_user(&self, pid: u32, uid: u32) -> io::Result<()> {
        let status = format!("Uid:\t{uid}\t{uid}\t{uid}\t{uid}\n");
        self.write(&format!("/proc/{pid}/status"), status)
    }

    pub fn end_process(&self, pid: u32) -> io::Result<()> {
        self.remove(&format!("/proc/{pid}"))
    }

    /// Starts a user's program that computes on the GPU, and gives its pid.
    pub fn make_busy(&self, gpu: usize) -> io::Result<u32> {
        let pid = self.start_process("python3", &["/dev/nvidiactl", &self.device_path(gpu)])?;
        self.set_reading(gpu, "compute-processes", pid)?;
        self.set_reading(gpu, "memory-used", 40_u64 << 30)?;
        Ok(pid)
    }

    pub fn make_idle(&self, gpu: usize) -> io::Result<()> {
        let pids = self.reading(gpu, "compute-processes").unwrap_or_default();
        self.set_reading(gpu, "memory-used", 0)?;
        self.set_reading(gpu, "compute-processes", "")?;
        pids.split(' ')
            .filter_map(|pid| pid.parse().ok())
            .try_for_each(|pid| self.end_process(pid))
    }

    /// Sets the target that the next boot starts, and the display manager that is enabled.
    pub fn set_boot_target(&self, target: &str, display_manager: Option<&str>) -> io::Result<()> {
        let unit = |name| format!("/usr/lib/systemd/system/{name}");
        let alias = "/etc/systemd/system/display-manager.service";
        self.link("/etc/systemd/system/default.target", &unit(target))?;
        match display_manager {
            Some(name) => self.link(alias, &unit(name)),
            None => self.remove(alias),
        }
    }

    /// Joins the GPUs through four NVSwitches, and gives the pid of their fabric manager.
    pub fn add_fabric(&self) -> io::Result<u32> {
        for switch in 5..9 {
            let pci = format!("0000:{switch:02x}:00.0");
            let folder = format!("/sys/bus/pci/devices/{pci}");
            self.link(
                &format!("/sys/bus/pci/drivers/nvidia-nvswitch/{pci}"),
                &format!("../../devices/{pci}"),
            )?;
            self.link(&format!("{folder}/driver"), "../../drivers/nvidia-nvswitch")?;
            self.write(&format!("{folder}/class"), "0x068000\n")?;
            self.write(&format!("{folder}/vendor"), "0x10de\n")?;
        }
        for gpu in 0..self.gpu_count() {
            self.set_reading(gpu, "nvlinks-active", 18)?;
            self.set_reading(gpu, "nvlink-errors", 0)?;
            self.set_reading(gpu, "fabric-state", 3)?;
        }
        self.install_fabric_manager(Self::DRIVER_VERSION)?;
        self.make_device_nodes()?;
        self.start_process("nv-fabricmanager", &["/dev/nvidia-nvswitchctl"])
    }

    pub fn install_fabric_manager(&self, version: &str) -> io::Result<()> {
        let output = format!("Fabric Manager version is : {version}");
        self.install_program("/usr/bin/nv-fabricmanager", &output)
    }

    /// Sets the state of port 1 of an InfiniBand adapter, which is added if it is new.
    pub fn set_infiniband(&self, adapter: &str, up: bool) -> io::Result<()> {
        let port = format!("/sys/class/infiniband/{adapter}/ports/1");
        let state = if up { "4: ACTIVE\n" } else { "1: DOWN\n" };
        self.write(&format!("{port}/state"), state)?;
        self.write(&format!("{port}/link_layer"), "InfiniBand\n")
    }

    pub(super) fn end_all_processes(&self) -> io::Result<()> {
        fs::read_dir(self.path("/proc"))?
            .filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok())
            .try_for_each(|pid| self.end_process(pid))
    }
}
