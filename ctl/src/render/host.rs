//! The network ports and the host's parts, as cells for the tables of `status`, `report` and `bundle`.

use gpunode_core::{
    host::{HostReadings, in_binary_units},
    network::{LinkLayer, Port},
    report::Report,
    text::counted,
};

use super::{heading, reading, table};

pub(crate) struct Table {
    pub titles: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

/// Those that have rows.
pub(crate) fn tables(report: &Report) -> impl Iterator<Item = Table> {
    let ports = Table {
        titles: &["Port", "PCI", "Type", "State", "Rate", "PCIe", "Counted"],
        rows: report.ports.iter().flatten().map(port).collect(),
    };
    let host = Table {
        titles: &["Host", "Has", "Shows"],
        rows: report.host.iter().flat_map(parts).collect(),
    };
    [ports, host]
        .into_iter()
        .filter(|table| !table.rows.is_empty())
}

/// Each table follows an empty line.
pub(crate) fn text(report: &Report) -> String {
    let text = |Table { titles, rows }| {
        let titles = Vec::from_iter(heading(titles).iter().map(|title| title.to_uppercase()));
        format!("\n{}", table(std::iter::once(titles).chain(rows)))
    };
    tables(report).map(text).collect()
}

fn port(port: &Port) -> Vec<String> {
    let counted = port.counters.iter().filter(|(_, count)| **count > 0);
    let counted = Vec::from_iter(counted.map(|(counter, count)| format!("{counter} {count}")));
    let kind = match port.link_layer {
        LinkLayer::Infiniband => "InfiniBand",
        LinkLayer::Ethernet => "RoCE",
    };
    vec![
        port.name(),
        reading(port.pci, ""),
        kind.into(),
        port.state.to_string(),
        reading(port.rate_gbps, " Gb/s"),
        reading(port.pcie, ""),
        reading((!counted.is_empty()).then(|| counted.join(", ")), ""),
    ]
}

fn parts(host: &HostReadings) -> Vec<Vec<String>> {
    let row =
        |part: &str, has: String, shows: Option<String>| vec![part.into(), has, reading(shows, "")];
    let throttles =
        (host.cpu_throttles).map(|count| format!("throttled {}", counted(count as usize, "time")));
    let errors = host.memory_errors.as_ref().map(|errors| {
        format!(
            "{} corrected and {} uncorrected errors",
            errors.corrected, errors.uncorrected
        )
    });
    let mut rows = Vec::from_iter(
        host.cpus
            .map(|cpus| row("CPUs", format!("{cpus} online"), throttles)),
    );
    rows.extend((host.memory_bytes).map(|bytes| row("memory", in_binary_units(bytes), errors)));
    for drive in &host.drives {
        let shows = match drive.complaints().join(", ") {
            none if none.is_empty() => drive.critical_warning.map(|_| "no warning".into()),
            complaints => Some(complaints),
        };
        let serial = drive
            .serial
            .as_ref()
            .map(|serial| format!("serial {serial}"));
        rows.push(row(&drive.name, reading(serial, ""), shows));
    }
    for mount in host.mounts.iter().flatten() {
        let free = mount.space.map(|space| in_binary_units(space.free_bytes));
        rows.push(row(
            &mount.path,
            reading(free, " free"),
            Some(mount.state.to_string()),
        ));
    }
    rows
}
