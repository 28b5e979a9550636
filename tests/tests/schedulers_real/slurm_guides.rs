//! The guides that use Slurm's commands.

use std::{fs, os::unix::fs::symlink};

use crate::{
    host::EXAMPLES,
    scenes::{GPUS, Node},
    slurm_cluster::Cluster,
    transcript::{self, Layout},
};

/// A running Slurm, on a node where gpunoded has yet to start.
fn cluster() -> Cluster {
    let cluster = Cluster::new(GPUS, "");
    cluster
        .node
        .write("/proc/sys/kernel/hostname", "gn017")
        .unwrap();
    cluster.simulate_client();
    fs::create_dir("/usr/share/gpunode").unwrap();
    symlink(EXAMPLES, "/usr/share/gpunode/examples").unwrap();
    cluster.set_up_link("");
    cluster.start_controller();
    cluster.start_slurmd();
    cluster
}

fn play(cluster: &Cluster, guide: &str) {
    let page = format!("docs/guides/{guide}.md");
    transcript::play(&page, &mut Node::new(cluster), Layout::Wrapped(100));
}

#[test]
#[ignore = "needs tests/rig/run"]
fn from_installation_to_a_first_drill() {
    let cluster = cluster();
    cluster.drop_in("20-scheduler", "").unwrap();
    play(&cluster, "first-drill");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn my_node_is_drained() {
    play(&cluster(), "drained");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn new_nodes_are_accepted() {
    play(&cluster(), "accept-new-nodes");
}
