//! The ports that transfers can go through.

use gpunode_core::{rules::NetworkSettings, text::leading_digits, whole_node::rdma::Port};

use crate::{
    observe::survey::{
        files::{link_name, names, text},
        ports::purpose,
    },
    platform::Platform,
};

/// The active ports that the site does not ignore, in the order of their rails; or why there is
/// none to use.
pub fn usable_ports(
    platform: &dyn Platform,
    network: &NetworkSettings,
) -> Result<Vec<Port>, String> {
    let mut all = all_ports(platform);
    if all.is_empty() {
        return Err("there is no InfiniBand or RoCE adapter".into());
    }
    all.sort_by_key(|(port, _)| (port.pci, port.adapter.clone(), port.number));
    let is_ignored = |port: &Port| network.ignores(&port.adapter, port.number.into(), port.pci);
    if all.iter().all(|(port, _)| is_ignored(port)) {
        return Err("network.ignore lists every InfiniBand and RoCE port".into());
    }
    let numbered = all
        .into_iter()
        .enumerate()
        .filter(|(_, (port, _))| !is_ignored(port));
    let active =
        numbered.filter_map(|(rail, (port, is_active))| is_active.then_some(Port { rail, ..port }));
    match Vec::from_iter(active) {
        none if none.is_empty() => Err("no InfiniBand or RoCE port is active".into()),
        ports => platform.load_verbs().map(|()| ports),
    }
}

/// Each with whether it is active.
fn all_ports(platform: &dyn Platform) -> Vec<(Port, bool)> {
    let adapters = platform.path("/sys/class/infiniband");
    let mut ports = Vec::new();
    for name in names(&adapters) {
        let adapter = adapters.join(&name);
        // iWARP cannot connect queue pairs by their numbers.
        if !purpose(&adapter).is_network() || text(adapter.join("node_type")).ends_with("RNIC") {
            continue;
        }
        let port = |number: String| {
            let read = |file| text(adapter.join("ports").join(&number).join(file));
            let port = Port {
                adapter: name.clone(),
                number: number.parse().ok()?,
                rail: 0,
                pci: link_name(adapter.join("device")).and_then(|name| name.parse().ok()),
                is_ethernet: match read("link_layer").as_str() {
                    "InfiniBand" => false,
                    "Ethernet" => true,
                    _ => return None,
                },
                subnet: read("sm_lid"),
                link_gbps: leading_digits(&read("rate")).0.parse().unwrap_or(0),
            };
            Some((port, read("state").ends_with("ACTIVE")))
        };
        ports.extend(names(adapter.join("ports")).into_iter().filter_map(port));
    }
    ports
}
