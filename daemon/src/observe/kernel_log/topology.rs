//! Where the device that a record names sits on the bus.

use std::{fs, path::Path};

use gpunode_core::pci::PciAddress;

use crate::platform::Platform;

/// Each entry of /sys/bus/pci/devices links to a folder inside those of the ports above it.
pub(super) fn gpus_below(platform: &dyn Platform, port: PciAddress) -> Vec<PciAddress> {
    let port = port.to_string();
    let entries = fs::read_dir(platform.path("/sys/bus/pci/devices"));
    let mut gpus: Vec<PciAddress> = entries
        .into_iter()
        .flatten()
        .flatten()
        .filter(|entry| {
            let target = fs::read_link(entry.path()).unwrap_or_default();
            target.iter().any(|folder| *folder == *port) && is_gpu(&entry.path())
        })
        .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect();
    gpus.sort();
    gpus
}

pub(super) fn is_virtual_function(platform: &dyn Platform, pci: PciAddress) -> bool {
    (platform.path(&format!("/sys/bus/pci/devices/{pci}/physfn"))).exists()
}

fn is_gpu(device: &Path) -> bool {
    let starts = |file, value| {
        fs::read_to_string(device.join(file)).is_ok_and(|text| text.starts_with(value))
    };
    // NVIDIA's vendor id, and the class of display and 3D controllers.
    starts("vendor", "0x10de") && starts("class", "0x03")
}
