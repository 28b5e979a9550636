//! The `[network]` table.

use serde::{Deserialize, Serialize};

use crate::pci::PciAddress;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct NetworkSettings {
    pub expected_ports: Option<u32>,
    pub expected_rate_gbps: Option<u32>,
    /// Ports and adapters by name, or adapters by PCI address.
    pub ignore: Vec<String>,
}

impl NetworkSettings {
    /// Until a site says what it expects, only an InfiniBand port that goes down drains.
    pub(crate) fn has_expectations(&self) -> bool {
        self.expected_ports.is_some() || self.expected_rate_gbps.is_some()
    }

    pub fn ignores(&self, adapter: &str, number: u32, pci: Option<PciAddress>) -> bool {
        self.ignore.iter().any(|entry| match entry.split_once('/') {
            Some((name, port)) => name == adapter && port.parse() == Ok(number),
            None => entry == adapter || (pci.is_some() && entry.parse().ok() == pci),
        })
    }

    pub(crate) fn validate(&self) -> Result<(), String> {
        for (key, value) in [
            ("expected-ports", self.expected_ports),
            ("expected-rate-gbps", self.expected_rate_gbps),
        ] {
            if value == Some(0) {
                return Err(format!(
                    "network.{key}: must be at least 1; to expect nothing, leave the key out"
                ));
            }
        }
        match self.ignore.iter().find(|entry| !names_ports(entry)) {
            Some(entry) => Err(format!(
                "network.ignore: {entry:?} is none of an adapter (mlx5_8), a port (mlx5_8/1) and a \
                 PCI address (0000:a1:00.0)"
            )),
            None => Ok(()),
        }
    }
}

fn names_ports(entry: &str) -> bool {
    let (adapter, number) = entry.split_once('/').unwrap_or((entry, "1"));
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-.".contains(c);
    let is_name = !adapter.is_empty() && adapter.chars().all(is_plain);
    (is_name && number.parse::<u32>().is_ok()) || entry.parse::<PciAddress>().is_ok()
}
