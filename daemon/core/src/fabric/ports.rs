//! The ports that one node brings to a run.

use std::{cmp::Reverse, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::pci::PciAddress;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Port {
    pub pci: Option<PciAddress>,
    pub adapter: String,
    pub number: u8,
    /// The GPU whose data goes through it under NCCL.
    pub gpu: Option<PciAddress>,
}

impl Port {
    /// Most adapters have only port 1, which then goes unsaid.
    pub fn name(&self) -> String {
        match self.number {
            1 => self.adapter.clone(),
            number => format!("{}:{number}", self.adapter),
        }
    }
}

/// Whether `list`, a value of `NCCL_IB_HCA`, lets jobs use the port. A leading `^` excludes, and
/// after it a `=` asks for whole names in place of prefixes.
pub fn is_selected(list: &str, adapter: &str, number: u8) -> bool {
    let (excludes, list) = list
        .strip_prefix('^')
        .map_or((false, list), |rest| (true, rest));
    let (is_exact, list) = list
        .strip_prefix('=')
        .map_or((false, list), |rest| (true, rest));
    let fits = |entry: &str| {
        let mut fields = entry.split(':');
        let name = fields.next().unwrap_or_default();
        let port = fields.next().and_then(|port| port.parse::<u8>().ok());
        (adapter == name || !is_exact && adapter.starts_with(name))
            && port.is_none_or(|port| port == number)
    };
    list.is_empty() || list.split(',').filter(|entry| !entry.is_empty()).any(fits) != excludes
}

/// For each port, the GPU that shares the most PCIe bridges with it; among equals, the least
/// used. Each device is given as its folder under /sys/devices.
pub fn nearest_gpus(ports: &[PathBuf], gpus: &[PathBuf]) -> Vec<Option<usize>> {
    let mut uses = vec![0; gpus.len()];
    let nearest = |port: &PathBuf| {
        let shared = |gpu: &PathBuf| port.iter().zip(gpu).take_while(|(a, b)| a == b).count();
        let best = (0..gpus.len()).min_by_key(|&gpu| (Reverse(shared(&gpus[gpu])), uses[gpu]))?;
        uses[best] += 1;
        Some(best)
    };
    ports.iter().map(nearest).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ports_are_selected_as_nccl_selects_them() {
        let ports = [
            ("mlx5_1", 1),
            ("mlx5_1", 2),
            ("mlx5_10", 1),
            ("bnxt_re0", 1),
        ];
        for (list, wanted) in [
            ("", [true, true, true, true]),
            ("mlx5", [true, true, true, false]),
            ("=mlx5_1,", [true, true, false, false]),
            ("=mlx5_1:2,bnxt_re0", [false, true, false, true]),
            ("^=mlx5_1", [false, false, true, true]),
        ] {
            let selected = ports.map(|(adapter, number)| is_selected(list, adapter, number));
            assert_eq!(selected, wanted, "{list}");
        }
    }

    #[test]
    fn a_port_gets_a_gpu_under_its_own_switch() {
        let gpus = ["/a/switch/1", "/a/switch/2", "/b/switch/1"].map(PathBuf::from);
        let ports = ["/b/switch/7", "/a/switch/7", "/a/switch/8"].map(PathBuf::from);
        assert_eq!(nearest_gpus(&ports, &gpus), [Some(2), Some(0), Some(1)]);
        assert_eq!(nearest_gpus(&ports[..1], &[]), [None]);
    }
}
