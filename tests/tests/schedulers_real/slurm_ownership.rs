//! What Slurm itself does to the node and its jobs, and which of that gpunode may undo.

use gpunode_core::report::Verdict;

use crate::{
    host::{install, output_of, sh, wait_for_output},
    slurm_cluster::Cluster,
};

#[test]
#[ignore = "needs tests/rig/run"]
fn a_drain_for_a_failed_epilog_stands_though_ours_was_lifted_just_before() {
    let cluster = Cluster::new(1, "Epilog=/etc/slurm/epilog");
    install("/etc/slurm/epilog", "#!/bin/sh\nexit 1\n");
    let _daemon = cluster.start_all("");
    cluster.submit("", "touch started; until [ -e done ]; do sleep 0.1; done");
    wait_for_output("ls", "started");
    cluster.break_gpu();
    cluster.wait_for_state("draining|gpunode: xid79");
    cluster.clear_fault();
    cluster.wait_for_state("allocated|");

    output_of("touch done");
    cluster.wait_for_state("drained|");
    let slurms = cluster.settled_state();
    assert!(
        slurms.starts_with("drained|") && !slurms.contains("gpunode"),
        "{slurms}"
    );
    cluster.break_gpu();
    cluster.settled_state();
    cluster.clear_fault();
    assert_eq!(cluster.settled_state(), slurms);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn an_admins_drain_in_our_words_stands_even_after_a_boot() {
    let (cluster, daemon) = Cluster::started(1);
    cluster.settled_state();
    cluster.update("State=DRAIN Reason='gpunode: to be upgraded'");
    assert_eq!(cluster.settled_state(), "drained|gpunode: to be upgraded");
    cluster.ctl(&["status"]).says("someone else holds the node");
    drop(daemon);
    cluster.node.reboot().unwrap();
    let _daemon = cluster.start();
    assert_eq!(cluster.settled_state(), "drained|gpunode: to be upgraded");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_repaired_node_that_slurm_keeps_down_gets_a_true_reason_and_a_warning() {
    let cluster = Cluster::new(1, "ReturnToService=0\nSlurmdTimeout=10");
    let _daemon = cluster.start_all("");
    cluster.break_gpu();
    cluster.wait_for_state("drained|gpunode: xid79");
    cluster.stop_slurmd();
    wait_for_output("scontrol show node gn017", "State=DOWN");
    output_of("slurmd");

    let fault = &cluster.status().faults[0].id;
    cluster.ctl(&["clear", fault]).exits(0);
    cluster.wait_for_state("down|gpunode: drain lifted, but Slurm keeps the node DOWN");
    cluster.wait_for_verdict(Verdict::Degraded);
    cluster
        .ctl(&["status"])
        .says("scontrol update NodeName=gn017 State=RESUME");
    cluster.update("State=RESUME");
    cluster.wait_for_verdict(Verdict::Healthy);
    cluster.wait_for_state("idle|");
}

/// The manual's table of what a refusal does.
#[test]
#[ignore = "needs tests/rig/run"]
fn a_refusal_requeues_a_batch_job_and_ends_one_that_cannot_be_requeued() {
    let cluster = Cluster::new(1, "");
    // Slurm hears of the drain only from the prolog.
    let _daemon = cluster.start_all("kind = 'none'");
    cluster.break_gpu();
    let resume = || {
        cluster.wait_for_state("drained|");
        cluster.update("State=RESUME");
    };

    let fixed = cluster.submit("--no-requeue", "touch ran");
    let has_ended = format!("scontrol show job {fixed} | grep -E 'JobState=(CANCELLED|FAILED)'");
    wait_for_output(&has_ended, "JobState");
    resume();
    assert_ne!(sh("srun touch ran").code, 0);
    resume();
    let usual = cluster.submit("", "touch ran");
    wait_for_output(&format!("scontrol show job {usual}"), "Restarts=1");
    cluster.wait_for_job(&usual, "PENDING");
    sh("test -e ran").exits(1);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_degraded_node_shows_in_the_comment_unless_that_is_someone_elses() {
    let (cluster, _daemon) = Cluster::started(1);
    let comment = || {
        cluster.settled_state();
        output_of("scontrol show node gn017 | sed -n 's/^ *Comment=//p'")
    };
    let set_persistence = |mode: u8, verdict| {
        cluster
            .node
            .set_reading(0, "persistence-mode", mode)
            .unwrap();
        cluster.ctl(&["hook", "slurm-epilog"]).exits(0);
        cluster.wait_for_verdict(verdict);
    };
    set_persistence(0, Verdict::Degraded);
    let ours = "gpunode: degraded: persistence-mode 0000:19:00: the GPU is not in persistence mode";
    assert_eq!(comment(), ours);
    assert_eq!(cluster.calls("update"), 1);
    assert!(cluster.settled_state().starts_with("idle|"));
    set_persistence(1, Verdict::Healthy);
    assert_eq!(comment(), "");

    cluster.update("Comment='rack 4'");
    set_persistence(0, Verdict::Degraded);
    assert_eq!(comment(), "rack 4");
    set_persistence(1, Verdict::Healthy);
    assert_eq!(comment(), "rack 4");
}
