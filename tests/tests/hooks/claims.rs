//! Batch jobs' claims: no job starts without one, and admins can see them and wait for them.

use std::{
    fs,
    io::{BufRead, BufReader},
    process::{Child, Command, Stdio},
};

use gpunode_sim::node::{NODE_VARIABLE, SimNode};
use gpunoded::platform::Platform;

use crate::{
    SIMULATOR,
    rig::{Rig, Run},
};

/// A prolog that can make files but put nothing in them, as on a full disk.
fn prolog_without_room(rig: &Rig, job: &str) -> Run {
    let script = "trap '' XFSZ; ulimit -f 0; exec \"$0\" ctl hook slurm-prolog";
    let mut shell = Command::new("sh");
    shell
        .args(["-c", script, SIMULATOR])
        .env(NODE_VARIABLE, rig.node.root());
    Run::of(shell.envs([("SLURM_JOB_ID", job), ("SLURM_JOB_GPUS", "0")]))
}

/// Starts `pause --wait`, and returns once it is waiting for job 7.
fn start_waiting(rig: &Rig) -> Child {
    let mut pause = rig.command("ctl");
    pause
        .args(["pause", "--wait"])
        .stdout(Stdio::null())
        .stderr(Stdio::piped());
    let mut pause = pause.spawn().unwrap();
    let mut remark = String::new();
    BufReader::new(pause.stderr.as_mut().unwrap())
        .read_line(&mut remark)
        .unwrap();
    assert!(remark.starts_with("waiting: slurm job 7"), "{remark}");
    pause
}

#[test]
fn on_a_full_disk_a_job_claims_every_gpu() {
    let rig = Rig::new(2);
    let _daemon = rig.start();
    prolog_without_room(&rig, "7").exits(0);
    rig.wait_for("the claim", |report| !report.claims.is_empty());
    rig.ctl(&["status"]).says("slurm job 7 claims every GPU");
    rig.ctl(&["diag", "sm"]).exits(3).says("slurm job 7");
    rig.slurm_epilog("7").exits(0);
    rig.ctl(&["diag", "sm"]).exits(0);
}

#[test]
fn a_job_that_can_have_no_claim_is_refused() {
    let rig = Rig::new(1);
    rig.node.write("/run/gpunode/claims", "no folder").unwrap();
    let _daemon = rig.start();
    rig.slurm_prolog("7", "0")
        .exits(1)
        .says("cannot claim GPUs for batch jobs");
    fs::remove_file(rig.node.path("/run/gpunode/claims")).unwrap();
    rig.slurm_prolog("7", "0").exits(0);
}

#[test]
fn status_and_holders_show_the_claims() {
    let rig = Rig::new(2);
    rig.configure("scheduler.gpu-order = 'pci'");
    let daemon = rig.start();
    rig.slurm_prolog("7", "1").exits(0);
    rig.hook_with("slurm-prolog", &[("SLURM_JOB_ID", "8")])
        .exits(0);
    rig.wait_for("the claims", |report| report.claims.len() == 2);
    let both_show_them = || {
        for verb in ["status", "holders"] {
            rig.ctl(&[verb])
                .says(&format!("slurm job 7 claims {}\n", SimNode::pci(1)))
                .says("1 batch job without a GPU");
            let json: serde_json::Value = rig.ctl(&[verb, "--json"]).json();
            assert_eq!(json["claims"][0]["job"], "7", "{verb}");
        }
    };
    both_show_them();
    drop(daemon);
    both_show_them();
}

#[test]
fn pause_waits_for_the_last_claim_even_across_a_restart() {
    let rig = Rig::new(2);
    let daemon = rig.start();
    rig.slurm_prolog("7", "0").exits(0);
    rig.slurm_prolog("8", "1").exits(0);
    let mut pause = start_waiting(&rig);
    rig.slurm_prolog("9", "0").exits(1);
    rig.slurm_epilog("7").exits(0);
    drop(daemon);
    let _daemon = rig.start();
    assert_eq!(pause.try_wait().unwrap(), None);
    rig.slurm_epilog("8").exits(0);
    assert!(pause.wait().unwrap().success());
}

#[test]
fn pause_stops_waiting_if_it_is_lifted_and_says_when_it_cannot_know_of_jobs() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["pause", "--wait"])
        .exits(0)
        .says("no prolog has run here");
    rig.ctl(&["unpause"]).exits(0);
    rig.wait_for("the end of the pause", |report| {
        report.drained_by.is_empty()
    });

    rig.slurm_prolog("7", "0").exits(0);
    let mut pause = start_waiting(&rig);
    rig.ctl(&["unpause"]);
    assert_eq!(pause.wait().unwrap().code(), Some(1));
}
