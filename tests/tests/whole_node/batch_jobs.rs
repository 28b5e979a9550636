//! They give way to every batch job but the one that they run in.

use std::fs;

use gpunode_core::{catalogue::Test, finding::Outcome, report::Verdict};
use gpunode_sim::stage::eventually;

use crate::{
    result_of,
    rig::{Rig, Run},
};

/// As the job numbered `job`, which has no GPU.
fn in_job(rig: &Rig, job: &str, arguments: &[&str]) -> Run {
    Run::of(rig.command("ctl").args(arguments).env("SLURM_JOB_ID", job))
}

/// One for each test that is under way.
fn locks(rig: &Rig) -> usize {
    let files = fs::read_dir(rig.paths.runtime_dir.join("tests"))
        .into_iter()
        .flatten();
    files
        .filter(|file| file.as_ref().unwrap().path().extension().is_none())
        .count()
}

#[test]
fn the_prolog_of_a_job_without_gpus_stops_them() {
    let rig = Rig::new(1);
    rig.configure("scheduler.yield-timeout = '2m'");
    let _daemon = rig.start();
    rig.ctl(&["diag", "host", "--duration", "1h", "--detach"])
        .exits(0);
    eventually(|| (locks(&rig) == 1).then_some(())).unwrap();

    in_job(&rig, "7", &["hook", "slurm-prolog"]).exits(0);
    assert_eq!(locks(&rig), 0);
    let result = result_of(
        &rig.ctl(&["diag", "--attach", "--json"]).report(),
        Test::Host,
    );
    assert!(result.interrupted && result.facts.gave_way, "{result:?}");
    assert_eq!(rig.status().verdict, Verdict::Healthy);
}

#[test]
fn a_job_may_run_them_until_another_comes_and_its_gpus_pass_even_then() {
    let rig = Rig::new(1);
    in_job(&rig, "7", &["hook", "slurm-prolog"]).exits(0);
    in_job(&rig, "7", &["diag", "host"]).exits(0);

    in_job(&rig, "8", &["hook", "slurm-prolog"]).exits(0);
    in_job(&rig, "7", &["diag", "host"])
        .exits(3)
        .says("it needs the whole node, and slurm job 8 is here");
    let report = in_job(&rig, "7", &["diag", "sm", "host", "--json"])
        .exits(0)
        .report();
    assert_eq!(result_of(&report, Test::Host).outcome, Outcome::Skipped);
}

#[test]
fn a_process_on_a_gpu_outside_the_run_keeps_them_off() {
    let rig = Rig::new(2);
    rig.node.make_busy(1).unwrap();
    rig.ctl(&["diag", "sm", "host", "--gpu", "0"])
        .exits(0)
        .says("it needs the whole node, and a GPU is in use");
}

#[test]
fn a_process_that_takes_a_gpu_during_the_run_ends_them() {
    let rig = Rig::new(1);
    rig.node.add_rdma_ports(1).unwrap();
    let _daemon = rig.start();
    rig.ctl(&[
        "diag",
        "power",
        "host",
        "rdma",
        "--duration",
        "1h",
        "--detach",
    ])
    .exits(0);
    eventually(|| (locks(&rig) == 2).then_some(())).unwrap();

    rig.node.make_busy(0).unwrap();
    eventually(|| (locks(&rig) == 0).then_some(())).unwrap();
    let report = rig.ctl(&["diag", "--attach", "--json"]).report();
    for test in [Test::Host, Test::Rdma] {
        let detail = result_of(&report, test).detail;
        assert_eq!(detail, "it needs the whole node, and a GPU is in use");
    }
}
