//! A GPU is busy only if something holds it.

#![allow(clippy::unwrap_used)]

mod rig;

use std::fs;

use gpunode_core::{
    finding::{Blame, Outcome},
    report::Verdict,
};
use gpunode_sim::{
    cpu_device::DeviceFault::{self, CudaError, NoContext, Passing},
    stage::eventually,
};
use rig::Rig;

fn planted(faults: &[DeviceFault]) -> Rig {
    let rig = Rig::new(2);
    for &fault in faults {
        rig.node.plant(1, fault).unwrap();
    }
    rig
}

#[test]
fn an_idle_gpu_that_keeps_refusing_work_is_at_fault() {
    for fault in [NoContext(46), NoContext(2), CudaError(46), CudaError(2)] {
        let rig = planted(&[fault]);
        rig.node.set_reading(1, "memory-used", 500 << 20).unwrap();
        let report = rig.ctl(&["diag", "--json"]).exits(1).report();
        let [found] = &report.faults[..] else {
            panic!("{fault:?} gave {:?}", report.faults);
        };
        assert_eq!(found.subject, report.gpus[1].subject());
        assert!(found.summary.contains("refuses work"), "{}", found.summary);
    }
}

#[test]
fn one_refusal_counts_for_nothing() {
    let rig = planted(&[CudaError(46), Passing]);
    let report = rig.ctl(&["diag", "--json"]).exits(0).report();
    assert_eq!(report.reason, "2 GPUs, all checks passed");
    assert!(
        report
            .tests
            .iter()
            .all(|test| test.outcome == Outcome::Pass)
    );
}

#[test]
fn a_gpu_that_something_holds_is_busy_and_the_node_says_that_it_went_untested() {
    let by_a_job = |rig: &Rig| _ = rig.node.make_busy(1).unwrap();
    let from_another_container =
        |rig: &Rig| rig.node.set_reading(1, "memory-used", 500 << 20).unwrap();
    let by_an_idle_mps_server = |rig: &Rig| start_mps(rig, "");
    let holders: [&dyn Fn(&Rig); 3] = [&by_a_job, &from_another_container, &by_an_idle_mps_server];
    for hold in holders {
        let rig = planted(&[NoContext(46)]);
        rig.node.set_reading(1, "compute-mode", 3).unwrap();
        hold(&rig);
        let report = rig.ctl(&["diag", "--json"]).exits(0).report();
        assert_eq!(
            (report.verdict, &*report.reason),
            (Verdict::Healthy, "2 GPUs, 1 untested; no check failed")
        );
    }
}

#[test]
fn a_daemon_that_owes_a_gpu_its_test_does_not_say_that_all_checks_passed() {
    let rig = Rig::new(2);
    rig.drop_in("20-boot", "jobs.boot.enabled = true").unwrap();
    rig.configure("schedule.needs-prolog = false\nmonitor.interval = '200ms'");
    rig.node.make_busy(1).unwrap();
    let _daemon = rig.start();
    rig.wait_for("one GPU to be left", |report| {
        report.reason == "2 GPUs, 1 untested; no check failed"
    });
    rig.node.make_idle(1).unwrap();
    rig.wait_for("its test", |report| {
        report.reason == "2 GPUs, all checks passed"
    });
}

#[test]
fn status_tells_of_a_gpu_that_a_diag_skipped_until_it_has_been_tested() {
    let rig = Rig::new(2);
    let _daemon = rig.start();
    rig.node.make_busy(1).unwrap();
    rig.ctl(&["diag"]).exits(0);
    assert_eq!(rig.status().reason, "2 GPUs, 1 untested; no check failed");
    rig.node.make_idle(1).unwrap();
    rig.ctl(&["diag"]).exits(0);
    assert_eq!(rig.status().reason, "2 GPUs, all checks passed");
}

fn start_mps(rig: &Rig, clients: &str) {
    let server = rig
        .node
        .start_process("nvidia-cuda-mps-server", &[])
        .unwrap();
    // NVML may be asked as an ordinary user, who cannot see root's executables.
    rig.node.remove(&format!("/proc/{server}/exe")).unwrap();
    rig.node
        .set_reading(1, "compute-processes", server)
        .unwrap();
    rig.node.set_reading(1, "mps-clients", clients).unwrap();
}

#[test]
fn an_mps_server_keeps_tests_off_only_while_it_has_clients_or_cannot_say() {
    for (clients, is_tested) in [("", true), ("4711", false), ("error 999", false)] {
        let rig = Rig::new(2);
        start_mps(&rig, clients);
        let report = rig.ctl(&["diag", "sm", "--json"]).exits(0).report();
        assert_eq!(
            report.tests.iter().all(|test| test.ran()),
            is_tested,
            "{clients}"
        );
    }
}

#[test]
fn an_idle_mps_server_does_not_excuse_a_shared_gpu_that_refuses_work() {
    let rig = planted(&[NoContext(46)]);
    start_mps(&rig, "");
    let report = rig.ctl(&["diag", "sm", "--json"]).exits(1).report();
    assert_eq!(report.faults[0].blame, Blame::Driver);
}

#[test]
fn workers_are_kept_from_mps() {
    let rig = Rig::new(1);
    rig.node.plant(0, DeviceFault::Hang).unwrap();
    let _daemon = rig.start();
    let mut command = rig.command("ctl");
    command.arg("diag");
    let _diag = rig.spawn(command).unwrap();
    let worker = eventually(|| rig.node.device_user(0)).unwrap();
    let environment = fs::read_to_string(format!("/proc/{worker}/environ")).unwrap();
    assert!(environment.contains("CUDA_MPS_PIPE_DIRECTORY=/nonexistent\0"));
}
