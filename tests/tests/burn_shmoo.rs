//! `shmoo`, the one test that changes a setting, and so must put it back whatever happens.

#![allow(clippy::unwrap_used)]

mod rig;

use std::process::{Child, Stdio};

use gpunode_core::{
    catalogue::Test,
    finding::{Clears, Outcome},
};
use gpunode_sim::{
    cpu_device::DeviceFault,
    stage::{Daemon, eventually},
};
use rig::Rig;
use rustix::process::{Pid, Signal, kill_process};

const SHMOO: [&str; 4] = ["diag", "--json", "shmoo", "--allow-clock-changes"];

fn drained_node() -> (Rig, Daemon) {
    let rig = Rig::new(1);
    rig.node
        .set_reading(0, "sm-clocks", "1980 1305 345")
        .unwrap();
    let daemon = rig.start();
    rig.ctl(&["drain", "--reason", "shmoo"]).exits(0);
    (rig, daemon)
}

fn locked(rig: &Rig) -> bool {
    rig.node.reading(0, "locked-clock").is_some()
}

/// Gives the client, and the worker that holds the lock.
fn start_long_shmoo(rig: &Rig) -> (Child, Pid) {
    let mut command = rig.command("ctl");
    command
        .args(SHMOO)
        .args(["--duration", "1h"])
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let client = command.spawn().unwrap();
    let worker = eventually(|| rig.node.device_user(0)).unwrap();
    assert!(locked(rig));
    (client, Pid::from_raw(worker.cast_signed()).unwrap())
}

#[test]
fn it_maps_where_a_card_is_unstable_and_unlocks_the_clocks() {
    let (rig, _daemon) = drained_node();
    rig.node
        .plant(0, DeviceFault::UnstableAbove { sm_mhz: 1500 })
        .unwrap();
    let report = rig.ctl(&SHMOO).exits(1).report();
    let result = report
        .tests
        .iter()
        .find(|result| result.name == Test::Shmoo)
        .unwrap();
    assert_eq!(result.outcome, Outcome::Fail);
    assert!(
        result
            .detail
            .starts_with("at SM 1980 MHz and memory 2619 MHz: SM 1 gives wrong"),
        "{}",
        result.detail
    );
    assert_eq!(result.evidence["shmoo"][2]["outcome"], "fail");
    rig.ctl(&["diag", "--attach"])
        .says("             SM 345  SM 1305  SM 1980\nmemory 2619  pass    pass     FAIL");
    assert!(!locked(&rig));
}

#[test]
fn only_a_wrong_answer_asks_for_a_new_card() {
    for (fault, replace) in [
        (DeviceFault::UnstableAbove { sm_mhz: 1500 }, true),
        (DeviceFault::CudaError(999), false),
    ] {
        let (rig, _daemon) = drained_node();
        rig.node.plant(0, fault).unwrap();
        let report = rig.ctl(&SHMOO).exits(1).report();
        let advice = report.tests[0].advice.as_ref().unwrap();
        assert_eq!(advice.action.contains("replace"), replace, "{advice:?}");
        assert_eq!(advice.clears, Clears::Operator);
    }
}

#[test]
fn no_clock_changes_without_the_flag_a_drain_and_an_idle_node() {
    let rig = Rig::new(1);
    rig.ctl(&SHMOO).exits(1).says("needs the daemon");
    let _daemon = rig.start();
    rig.ctl(&SHMOO).exits(1).says("drained");
    rig.ctl(&["drain", "--reason", "shmoo"]).exits(0);
    rig.ctl(&["diag", "shmoo"])
        .exits(2)
        .says("--allow-clock-changes");
    rig.node.set_reading(0, "compute-processes", 4242).unwrap();
    assert_ne!(rig.ctl(&SHMOO).code, 0);
    assert_eq!(rig.node.reading(0, "locked-clock"), None);
    let changes = rig.node.reading(0, "clock-changes").unwrap_or_default();
    assert!(
        changes.split_whitespace().all(|mhz| mhz == "0"),
        "{changes}"
    );
}

#[test]
fn a_card_whose_clocks_cannot_be_locked_is_skipped() {
    let (rig, _daemon) = drained_node();
    rig.node.unset_reading(0, "clock-control").unwrap();
    let report = rig.ctl(&SHMOO).says("cannot lock the clocks").report();
    assert_eq!(report.tests[0].outcome, Outcome::Skipped);
}

#[test]
fn the_worker_unlocks_the_clocks_when_the_daemon_is_killed() {
    let (rig, daemon) = drained_node();
    let (mut client, _) = start_long_shmoo(&rig);
    daemon.end(Signal::KILL).unwrap();
    assert!(eventually(|| (!locked(&rig)).then_some(())).is_some());
    client.wait().unwrap();
}

#[test]
fn the_next_daemon_unlocks_the_clocks_when_both_are_killed() {
    let (rig, daemon) = drained_node();
    let (mut client, worker) = start_long_shmoo(&rig);
    kill_process(worker, Signal::STOP).unwrap();
    daemon.signal(Signal::STOP).unwrap();
    kill_process(worker, Signal::KILL).unwrap();
    daemon.end(Signal::KILL).unwrap();
    client.wait().unwrap();
    assert!(locked(&rig));

    let _daemon = rig.start();
    assert!(eventually(|| (!locked(&rig)).then_some(())).is_some());
}
