//! Several simulated nodes, gn1 and up, for `diag fabric`.

use gpunode_core::fabric::{FabricReport, Finding};

use crate::rig::Rig;

/// Each has two GPUs, and a port for each of them.
pub(crate) fn nodes(count: usize, has_nccl: bool) -> Vec<Rig> {
    let node = |number| {
        let rig = Rig::new(2);
        rig.node
            .write("/proc/sys/kernel/hostname", format!("gn{number}"))
            .unwrap();
        rig.node.add_rdma_ports(2).unwrap();
        if has_nccl {
            rig.node.install_nccl().unwrap();
        }
        rig
    };
    (1..=count).map(node).collect()
}

/// Such as `fail wrong gn3 mlx5_1`.
pub(crate) fn findings(report: &FabricReport) -> Vec<String> {
    let line = |finding: &Finding| {
        let [node, port] =
            [&finding.node, &finding.port].map(|name| name.as_deref().unwrap_or("-"));
        format!("{} {} {node} {port}", finding.outcome, finding.problem)
    };
    report.findings.iter().map(line).collect()
}
