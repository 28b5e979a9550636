//! The samples of the network ports and of the host.

use super::{Labels, Samples, with};
use crate::{
    host::{HostReadings, MountState},
    network::Port,
};

impl Samples {
    pub(super) fn port(&mut self, port: &Port) {
        let pci = port.pci.map(|pci| pci.to_string()).unwrap_or_default();
        let labels = with(&Labels::new(), [("port", &port.name()), ("pci", &pci)]);
        self.flag(
            "port_up",
            "1 if the network port is active.",
            &labels,
            port.is_active(),
        );
        let rate = port.rate_gbps.map(|gbps| f64::from(gbps) * 1e9 / 8.0);
        self.add(
            "port_rate_bytes_per_second",
            "Rate of the port's link.",
            &labels,
            rate,
        );
        let lanes = port.pcie.map(|link| link.width.into());
        self.add(
            "port_pcie_lanes",
            "Width of the adapter's PCIe link.",
            &labels,
            lanes,
        );
        for (counter, &count) in &port.counters {
            let help = "A port's error counter, which may saturate or be reset.";
            let labels = with(&labels, [("counter", counter)]);
            self.add("port_errors_total", help, &labels, number(Some(count)));
        }
    }

    pub(super) fn host(&mut self, host: &HostReadings) {
        let none = Labels::new();
        self.add(
            "host_cpus",
            "Logical CPUs that are online.",
            &none,
            host.cpus.map(f64::from),
        );
        let help = "Times that a CPU was throttled for heat since boot.";
        self.add(
            "host_cpu_throttles_total",
            help,
            &none,
            number(host.cpu_throttles),
        );
        let help = "Memory that the kernel can use.";
        self.add(
            "host_memory_size_bytes",
            help,
            &none,
            number(host.memory_bytes),
        );
        if let Some(errors) = &host.memory_errors {
            for (kind, count) in [
                ("corrected", errors.corrected),
                ("uncorrected", errors.uncorrected),
            ] {
                let help = "Errors in the host's memory since boot.";
                let labels = with(&none, [("kind", kind)]);
                self.add(
                    "host_memory_errors_total",
                    help,
                    &labels,
                    number(Some(count)),
                );
            }
        }
        for drive in &host.drives {
            let help = "The critical warning bits of an NVMe drive; 0 is sound.";
            let labels = with(&none, [("drive", &drive.name)]);
            self.add(
                "nvme_critical_warning",
                help,
                &labels,
                drive.critical_warning.map(f64::from),
            );
        }
        for mount in host.mounts.iter().flatten() {
            let labels = with(&none, [("path", &mount.path)]);
            for &state in MountState::ALL {
                let help = "1 for the state of a listed mount, 0 for the others.";
                let labels = with(&labels, [("state", state.word())]);
                self.flag("mount_state", help, &labels, state == mount.state);
            }
            let free = number(mount.space.map(|space| space.free_bytes));
            self.add(
                "mount_free_bytes",
                "Room for users on a listed mount.",
                &labels,
                free,
            );
        }
    }
}

fn number(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}
