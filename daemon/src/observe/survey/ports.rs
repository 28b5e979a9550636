//! The ports of the InfiniBand and RoCE adapters, from sysfs.

use std::path::Path;

use gpunode_core::{rules::survey::Port, text::leading_digits};

use super::files;
use crate::platform::Platform;

pub(super) fn read(platform: &dyn Platform) -> Vec<Port> {
    let adapters = platform.path("/sys/class/infiniband");
    let mut ports = Vec::new();
    for name in files::names(&adapters) {
        let adapter = adapters.join(&name);
        // Virtual functions come and go with the jobs that use them.
        if !adapter.join("device/physfn").exists() {
            let numbers = files::names(adapter.join("ports")).into_iter();
            ports.extend(numbers.filter_map(|number| port(&adapter, &name, number)));
        }
    }
    ports
}

fn port(adapter: &Path, name: &str, number: String) -> Option<Port> {
    let read = |file| files::text(adapter.join("ports").join(&number).join(file));
    let pci = files::link_name(adapter.join("device")).and_then(|name| name.parse().ok());
    let is_ethernet = match read("link_layer").as_str() {
        "InfiniBand" => false,
        // RDMA in software has no device of its own.
        "Ethernet" if pci.is_some() => true,
        _ => return None,
    };
    let guid = files::text(adapter.join("node_guid"));
    Some(Port {
        adapter: name.to_owned(),
        pci,
        // A hypervisor may leave it zero.
        guid: Some(guid).filter(|guid| guid.contains(|c| !matches!(c, '0' | ':'))),
        is_ethernet,
        is_active: read("state").ends_with("ACTIVE"),
        gigabits: leading_digits(&read("rate")).0.parse().ok(),
        times_down: read("counters/link_downed").parse().ok(),
        number,
    })
}
