//! What a node must pass before batch jobs get it, with the real daemon, its workers and the prolog.

#![allow(clippy::unwrap_used)]

mod rig;

use std::fs;

use gpunode_core::report::{Report, Verdict};
use gpunode_sim::{
    cpu_device::{DeviceFault, Unit},
    stage::{Daemon, eventually},
};
use rig::{Rig, Run};
use rustix::process::{Pid, Signal, kill_process};

/// A node that has a boot test, and no other schedule entry.
fn with_boot_test(gpus: usize, toml: &str) -> Rig {
    let rig = Rig::new(gpus);
    rig.drop_in("20-boot", "jobs.boot.enabled = true").unwrap();
    rig.configure(toml);
    rig
}

/// The prolog of a job on the first GPU, which ends at once.
fn prolog(rig: &Rig) -> Run {
    let hook = |kind| {
        let mut command = rig.command("ctl");
        let job = [("SLURM_JOB_ID", "7"), ("SLURM_JOB_GPUS", "0")];
        Run::of(command.args(["hook", kind]).envs(job))
    };
    let answer = hook("slurm-prolog");
    hook("slurm-epilog").exits(0);
    answer
}

/// Waits for a worker other than `old` to open the GPU.
fn next_worker(rig: &Rig, gpu: usize, old: Option<u32>) -> u32 {
    let new = || rig.node.device_user(gpu).filter(|&pid| Some(pid) != old);
    eventually(new).unwrap_or_else(|| panic!("no worker came:\n{}", rig.daemon_log()))
}

/// Ends the daemon and its worker as a power cut does, and boots the node.
fn cut_power(rig: &Rig, daemon: Daemon, worker: u32) {
    daemon.end(Signal::KILL).unwrap();
    let _ = kill_process(Pid::from_raw(worker.cast_signed()).unwrap(), Signal::KILL);
    rig.node.reboot().unwrap();
    fs::remove_dir_all(&rig.paths.runtime_dir).unwrap();
}

fn awaits(report: &Report, cause: &str) -> bool {
    let mut owed = report.owed.iter();
    owed.any(|owed| owed.cause == cause && owed.awaited)
}

/// The messages of the history, oldest first.
fn history(rig: &Rig) -> Vec<String> {
    Vec::from_iter(rig.events().into_iter().map(|entry| entry.message))
}

#[track_caller]
fn assert_never_in_service(rig: &Rig) {
    let in_service = |line: &String| line.starts_with("healthy") || line.starts_with("degraded");
    let history = history(rig);
    assert!(!history.iter().any(in_service), "{history:#?}");
}

/// The node's last return to service came right after a passed run.
#[track_caller]
fn returns_after_a_pass(rig: &Rig) {
    rig.wait_for_verdict(Verdict::Healthy);
    let history = history(rig);
    let last = |text| history.iter().rposition(|line| line.contains(text));
    let order = [" is owed ", " ended: pass", "healthy: "].map(last);
    assert!(order[0].is_some() && order.is_sorted(), "{history:#?}");
    prolog(rig).exits(0);
}

#[test]
fn a_driver_that_hangs_from_boot_on_never_lets_the_node_into_service() {
    let rig = with_boot_test(1, "monitor.driver-timeout = '1s'");
    rig.node.hang_driver().unwrap();
    let _daemon = rig.start();
    prolog(&rig).exits(1);
    rig.wait_for("the fault", |report| !report.faults.is_empty());
    assert_never_in_service(&rig);

    rig.node.mend_driver().unwrap();
    returns_after_a_pass(&rig);
}

#[test]
fn a_boot_test_that_is_interrupted_is_still_owed() {
    let interruptions: [fn(&Rig); 3] = [
        |rig| _ = rig.ctl(&["diag", "quick", "--gpu", "0"]),
        |rig| _ = rig.ctl(&["jobs", "cancel"]).exits(0),
        |rig| {
            rig.ctl(&["pause"]).exits(0);
            rig.ctl(&["unpause"]).exits(0);
        },
    ];
    for interrupt in interruptions {
        let rig = with_boot_test(2, "schedule.retry-after = '1s'");
        rig.node.plant(1, DeviceFault::Hang).unwrap();
        let _daemon = rig.start();
        next_worker(&rig, 1, None);
        interrupt(&rig);
        rig.wait_for_log("interrupted");
        assert!(awaits(&rig.status(), "boot"));
        assert_never_in_service(&rig);

        rig.node.mend_device(1).unwrap();
        rig.ctl(&["jobs", "cancel"]).exits(0);
        returns_after_a_pass(&rig);
    }
}

#[test]
fn a_host_that_dies_under_a_test_reruns_it_and_after_a_second_death_waits_for_an_operator() {
    let rig = with_boot_test(1, "");
    let daemon = rig.start();
    rig.wait_for_verdict(Verdict::Healthy);
    let old = rig.node.device_user(0);
    rig.ctl(&["diag", "power", "--duration", "1h", "--detach"])
        .exits(0);
    cut_power(&rig, daemon, next_worker(&rig, 0, old));

    let daemon = rig.start();
    rig.wait_for_log("retest started: power");
    assert!(awaits(&rig.status(), "host-down"));
    let worker = next_worker(&rig, 0, None);
    cut_power(&rig, daemon, worker);

    let _daemon = rig.start();
    rig.ctl(&["status"])
        .exits(1)
        .says("went down under diag, and again");
    assert_eq!(rig.client().schedule().unwrap().running, None);
    prolog(&rig).exits(1);
    rig.ctl(&["clear", "job-diag"]).exits(0);
    returns_after_a_pass(&rig);
}

#[test]
fn a_prolog_that_stops_a_test_after_its_wrong_answer_refuses_the_job() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["diag", "gemm-fp64", "--duration", "10h", "--detach"])
        .exits(0);
    let first = next_worker(&rig, 0, None);
    rig.node.plant(0, DeviceFault::WrongBit(52)).unwrap();
    // The retry finds a sound GPU, and would go on for hours.
    rig.node.plant(0, DeviceFault::Passing).unwrap();
    let is_seen = || rig.node.device_user(0) != Some(first) || !rig.status().faults.is_empty();
    assert!(eventually(|| is_seen().then_some(())).is_some());
    prolog(&rig).exits(1).says("gemm-fp64");
}

#[test]
fn a_lucky_pass_does_not_return_a_gpu_that_was_wrong_and_clear_owes_a_test() {
    let rig = Rig::new(1);
    let unit = Unit("fp32");
    let _daemon = rig.start();
    rig.node
        .plant(0, DeviceFault::BadSm { sm: 1, unit })
        .unwrap();
    rig.ctl(&["diag", "sm"]).exits(1);
    rig.node.mend_device(0).unwrap();
    rig.ctl(&["diag", "sm"]).exits(1).says("may be luck");

    rig.node
        .plant(0, DeviceFault::BadSm { sm: 1, unit })
        .unwrap();
    rig.ctl(&["clear", "--all"]).exits(0);
    rig.wait_for_log("retest ended: fail");
    prolog(&rig).exits(1);

    rig.node.mend_device(0).unwrap();
    rig.ctl(&["clear", "sm-0000:19:00"])
        .exits(0)
        .says("jobs return once sm has passed");
    returns_after_a_pass(&rig);
}

#[test]
fn an_accepted_card_is_tested_before_it_takes_jobs() {
    let rig = Rig::new(2);
    rig.configure("monitor.interval = '1s'");
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "swap"]).exits(0);
    // With a user on the node and no prolog so far, the card's test has to wait.
    rig.node.make_busy(0).unwrap();
    rig.wait_for("the user", |report| report.gpus[0].busy);
    let card = rig.node.replace_card(1).unwrap();
    rig.node.plant(1, DeviceFault::Hang).unwrap();
    rig.wait_for_log("is owed for a new card");
    rig.ctl(&["inventory", "accept"]).exits(0);
    rig.ctl(&["resume"])
        .exits(0)
        .says("for a new card, on GPU 1");
    assert_eq!(rig.status().owed[0].subject.gpu, Some(card));
    prolog(&rig).exits(1).says("test pending for a new card");

    rig.ctl(&["clear", "proof"]).exits(0).says("HEALTHY");
    rig.ctl(&["events"]).says("was waived by");
}

#[test]
fn unpause_waits_for_the_new_drivers_test() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["pause"]).exits(0);
    rig.node.install_libraries("590.44.01").unwrap();
    rig.node.install_module("590.44.01").unwrap();
    rig.node.load_driver("590.44.01").unwrap();
    rig.ctl(&["unpause"]).exits(0);
    returns_after_a_pass(&rig);
    rig.ctl(&["events"]).says("is owed for a new driver");
}

#[test]
fn a_switch_that_reboots_again_and_again_needs_no_operator() {
    let rig = Rig::new(1);
    rig.configure("[monitor]\ninterval = '1s'\nconfirmations = 1\nsettle-time = '1s'");
    rig.node.set_infiniband("mlx5_0", true).unwrap();
    let _daemon = rig.start();
    for _ in 0..4 {
        rig.node.set_infiniband("mlx5_0", false).unwrap();
        rig.wait_for_verdict(Verdict::Drained);
        rig.node.set_infiniband("mlx5_0", true).unwrap();
        rig.wait_for_verdict(Verdict::Healthy);
    }
}

#[test]
fn mistakes_in_the_expected_count_need_no_operator() {
    let rig = Rig::new(1);
    let daemon = rig.start();
    for _ in 0..4 {
        for (count, verdict) in [(8, Verdict::Drained), (1, Verdict::Healthy)] {
            rig.configure(&format!("node.expected-gpus = {count}"));
            daemon.signal(Signal::HUP).unwrap();
            rig.wait_for_verdict(verdict);
        }
    }
}

#[test]
fn a_users_lock_on_the_marker_of_a_boot_test_does_not_end_what_is_owed() {
    let rig = with_boot_test(1, "");
    rig.node.plant(0, DeviceFault::Hang).unwrap();
    let _daemon = rig.start();
    next_worker(&rig, 0, None);
    rig.node.mend_device(0).unwrap();
    for marker in fs::read_dir(rig.paths.runtime_dir.join("tests")).unwrap() {
        let marker = fs::File::open(marker.unwrap().path()).unwrap();
        marker.lock_shared().unwrap();
        // A test looks at its lock only now and then.
        rig.wait_for_log("interrupted");
    }
    returns_after_a_pass(&rig);
}
