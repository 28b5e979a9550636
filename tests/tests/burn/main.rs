//! Whole jobs through the real client and its workers, on the simulated node.

mod families;
#[path = "../rig/mod.rs"]
mod rig;

use std::{
    io::Read,
    process::{Child, Stdio},
};

use gpunode_core::{
    catalogue::Test,
    finding::{Blame, Check, Outcome},
    report::Report,
    run::TestResult,
};
use gpunode_sim::{
    cpu_device::{DeviceFault, Unit},
    cpu_probes::{Effect, Plant},
    node::SimNode,
    stage::eventually,
};
use rig::Rig;
use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

/// A node with one GPU for each list of faults.
fn rig(faults: &[&[DeviceFault]]) -> Rig {
    let rig = Rig::new(faults.len());
    for (gpu, faults) in faults.iter().enumerate() {
        for &fault in *faults {
            rig.node.plant(gpu, fault).expect("the node is writable");
        }
    }
    rig
}

#[track_caller]
fn diag(rig: &Rig, words: &str, code: i32) -> Report {
    let arguments = Vec::from_iter(["diag", "--json"].into_iter().chain(words.split(' ')));
    rig.ctl(&arguments).exits(code).report()
}

/// The one result of `test` on `gpu`.
#[track_caller]
fn result(report: &Report, test: Test, gpu: usize) -> &TestResult {
    let own =
        |result: &&TestResult| result.name == test && result.subject.pci == Some(SimNode::pci(gpu));
    let found = Vec::from_iter(report.tests.iter().filter(own));
    assert_eq!(found.len(), 1, "{test} on GPU {gpu} in {:#?}", report.tests);
    found[0]
}

#[track_caller]
fn assert_is(result: &TestResult, outcome: Outcome, words: &str) {
    assert!(
        result.outcome == outcome && result.detail.contains(words),
        "{}: {}",
        result.outcome,
        result.detail
    );
}

fn blame(result: &TestResult) -> Option<Blame> {
    result.advice.as_ref().map(|advice| advice.blame)
}

#[test]
fn standard_passes_every_test_once_on_each_gpu_of_a_healthy_node() {
    let rig = rig(&[&[], &[]]);
    rig.node.install_nccl().expect("the node is writable");
    let report = diag(&rig, "standard", 0);
    for &test in Test::ALL
        .iter()
        .filter(|&&test| test.needs_gpu() && test != Test::Shmoo)
    {
        for gpu in 0..2 {
            assert_is(result(&report, test, gpu), Outcome::Pass, "");
        }
    }
    let gemm = result(&report, Test::GemmFp64, 0);
    assert!(gemm.metrics["tflops"] > 0.0 && gemm.metrics["operations_verified"] > 0.0);
    assert_eq!(gemm.metrics["power_limit_w"], 700.0);
    assert_eq!(gemm.series[0].temperature_c, Some(41));
    assert_eq!(
        result(&report, Test::Sm, 1).evidence["sms"],
        json!({"seen": [0, 1, 2, 3], "faulty": []})
    );
    assert_eq!(
        result(&report, Test::Sweep, 1).evidence["sweep"][0]["k"],
        128
    );
    assert!(result(&report, Test::Memory, 0).metrics["share_of_free_memory"] > 0.99);
}

#[test]
fn a_wrong_bit_fails_its_gpu_alone_and_the_printed_command_replays_it() {
    let rig = rig(&[&[], &[DeviceFault::WrongBit(2)]]);
    let report = diag(&rig, "gemm-fp64 power", 1);
    let failed = result(&report, Test::GemmFp64, 1);
    assert_is(failed, Outcome::Fail, "repeats in a fresh process");
    assert_eq!(blame(failed), Some(Blame::Hardware));
    assert_eq!(
        failed.evidence["versions"]["driver"],
        SimNode::DRIVER_VERSION
    );
    assert_is(
        result(&report, Test::Power, 1),
        Outcome::Skipped,
        "gemm-fp64 failed",
    );
    assert_is(result(&report, Test::Power, 0), Outcome::Pass, "");

    let replay = failed
        .replay
        .as_deref()
        .unwrap()
        .strip_prefix("gpunodectl diag ")
        .unwrap();
    let again = diag(&rig, replay, 1);
    assert_eq!(again.tests.len(), 1);
    assert_eq!(
        again.tests[0].evidence["mismatch"],
        failed.evidence["mismatch"]
    );
}

#[test]
fn a_retry_tells_once_from_repeats_from_needs_a_reset() {
    use DeviceFault::*;
    let bad_sm = BadSm {
        sm: 3,
        unit: Unit("shuffle"),
    };
    let report = diag(
        &rig(&[&[bad_sm, Passing], &[CudaError(700)], &[Wedges]]),
        "sm",
        1,
    );
    for (gpu, retry) in ["once", "repeats", "needs-reset"].into_iter().enumerate() {
        let failed = result(&report, Test::Sm, gpu);
        assert_eq!(
            (failed.outcome, &failed.evidence["retry"]),
            (Outcome::Fail, &json!(retry))
        );
    }
    assert_is(
        result(&report, Test::Sm, 0),
        Outcome::Fail,
        "SM 3 gives wrong results in the shuffle family",
    );
    let log = result(&report, Test::Sm, 2).evidence["kernel_log"].to_string();
    assert!(log.contains("Xid"), "{log}");
}

#[test]
fn a_hang_blames_the_driver() {
    let rig = rig(&[&[DeviceFault::Hang]]);
    rig.configure("tests.hang-timeout = '1s'");
    let report = diag(&rig, "memory", 1);
    assert_is(&report.tests[0], Outcome::Fail, "no answer");
    assert_eq!(blame(&report.tests[0]), Some(Blame::Driver));
}

#[test]
fn our_own_crash_is_unknown_and_the_next_test_still_runs() {
    let report = diag(&rig(&[&[DeviceFault::LibraryCrash]]), "gemm-fp64 power", 3);
    assert_is(
        result(&report, Test::GemmFp64, 0),
        Outcome::Unknown,
        "crashed",
    );
    assert_is(result(&report, Test::Power, 0), Outcome::Pass, "");
    assert!(report.faults.is_empty());
}

#[test]
fn without_cublas_the_power_test_gets_the_time_of_the_products() {
    let report = diag(
        &rig(&[&[DeviceFault::NoCublas]]),
        "gemm-fp64 power --duration 1s",
        0,
    );
    let skipped = result(&report, Test::GemmFp64, 0);
    assert_is(skipped, Outcome::Skipped, "install libcublas");
    assert!(!skipped.interrupted);
    assert!(result(&report, Test::Power, 0).seconds > 0.99);
}

#[test]
fn an_older_gpu_skips_only_what_it_lacks() {
    let report = diag(
        &rig(&[&[DeviceFault::Pascal]]),
        "sm gemm-fp8 gemm-int8 tensor power",
        0,
    );
    assert_is(
        result(&report, Test::GemmFp8, 0),
        Outcome::Skipped,
        "compute capability 8.9",
    );
    assert_is(
        result(&report, Test::Sm, 0),
        Outcome::Pass,
        "in 15 families",
    );
    assert_is(
        result(&report, Test::Tensor, 0),
        Outcome::Skipped,
        "compute capability 7.0",
    );
    assert_is(result(&report, Test::GemmInt8, 0), Outcome::Pass, "");
    assert_is(result(&report, Test::Power, 0), Outcome::Pass, "");
}

#[test]
fn a_busy_gpu_is_owed_its_tests_and_the_others_get_theirs() {
    let rig = rig(&[&[], &[], &[DeviceFault::MemoryTaken]]);
    rig.node.make_busy(1).unwrap();
    let report = diag(&rig, "memory toolchain", 0);
    for test in [Test::Memory, Test::Toolchain] {
        assert_is(result(&report, test, 0), Outcome::Pass, "");
        for gpu in [1, 2] {
            assert_is(result(&report, test, gpu), Outcome::Skipped, "busy");
            assert!(result(&report, test, gpu).interrupted);
        }
    }
}

#[test]
fn mig_instances_are_tested_one_by_one_beside_whole_gpus() {
    let rig = rig(&[&[], &[], &[]]);
    let instances = rig.node.enable_mig(0, 2).unwrap();
    rig.node.enable_mig(2, 0).unwrap();
    let report = diag(&rig, "sm", 0);
    let passed = report
        .tests
        .iter()
        .filter(|result| result.outcome == Outcome::Pass);
    let mut tested = Vec::from_iter(passed.filter_map(|result| result.instance.clone()));
    tested.sort();
    assert_eq!(tested, instances);
    assert_is(result(&report, Test::Sm, 1), Outcome::Pass, "");
    assert_is(
        result(&report, Test::Sm, 2),
        Outcome::Skipped,
        "no instances",
    );
}

#[test]
fn mig_instances_share_the_duration() {
    let rig = rig(&[&[]]);
    rig.node.enable_mig(0, 4).unwrap();
    let report = diag(&rig, "memory --duration 2s", 0);
    assert_eq!(report.tests.len(), 4);
    for result in &report.tests {
        // The replay is for the whole GPU again, and gives each instance as long as it had.
        let replay = result.replay.as_deref().unwrap();
        let seconds = (4.0 * result.seconds.max(0.5)).ceil();
        assert!(
            replay.ends_with(&format!("--duration {seconds}s")),
            "{replay}"
        );
    }
}

#[test]
fn quick_takes_the_probes_through_the_tests_worker_and_survives_their_trouble() {
    for (effect, words) in [
        (Effect::Moving, "move from run to run"),
        (Effect::Fault, "failed to run"),
        (Effect::Crash, "crashed"),
    ] {
        let rig = rig(&[&[]]);
        let plant = Plant {
            effect,
            ..Plant::default()
        };
        rig.node.plant_under_probes(&[plant]).unwrap();
        let report = rig.ctl(&["diag", "--json", "quick"]).report();
        let toolchain = result(&report, Test::Toolchain, 0);
        assert!(
            toolchain.outcome > Outcome::Warn && toolchain.detail.contains(words),
            "{toolchain:?}"
        );
        assert_is(result(&report, Test::Sm, 0), Outcome::Pass, "");
        assert_is(result(&report, Test::Memory, 0), Outcome::Pass, "");
    }
}

#[test]
fn the_long_kernel_runs_beside_power_unless_a_watchdog_would_end_both() {
    let rig = rig(&[&[], &[]]);
    rig.node.set_reading(1, "kernel-timeout", 1).unwrap();
    let report = diag(&rig, "power long-kernel", 1);
    assert_is(
        result(&report, Test::LongKernel, 0),
        Outcome::Pass,
        "beside the power test",
    );
    assert_is(result(&report, Test::Power, 1), Outcome::Pass, "");
    assert_is(result(&report, Test::LongKernel, 1), Outcome::Fail, "702");
}

#[test]
fn slowness_warns_and_fails_only_at_half_speed_twice() {
    let slow = |percent| DeviceFault::Slow { percent };
    let rig = rig(&[
        &[],
        &[],
        &[],
        &[],
        &[slow(15)],
        &[slow(60)],
        &[slow(60), DeviceFault::Passing],
    ]);
    let report = diag(&rig, "memory", 1);
    assert_is(result(&report, Test::Memory, 0), Outcome::Pass, "");
    assert_is(
        result(&report, Test::Memory, 5),
        Outcome::Fail,
        "again in a rerun",
    );
    assert_is(
        result(&report, Test::Memory, 6),
        Outcome::Warn,
        "60% below its siblings",
    );
    assert_is(result(&report, Test::Memory, 4), Outcome::Warn, "15% below");
}

#[test]
fn a_site_floor_fails_a_gpu_with_no_siblings() {
    let rig = rig(&[&[]]);
    rig.configure("tests.floors.memory = 4000");
    assert_is(
        &diag(&rig, "memory", 1).tests[0],
        Outcome::Fail,
        "floor of 4000 GB/s",
    );
}

#[test]
fn wrong_peer_copies_blame_their_sender() {
    let report = diag(&rig(&[&[], &[DeviceFault::BadCopyToPeers], &[]]), "peer", 1);
    let outcomes = [0, 1, 2].map(|gpu| result(&report, Test::Peer, gpu).outcome);
    assert_eq!(outcomes, [Outcome::Pass, Outcome::Fail, Outcome::Pass]);
}

#[test]
fn a_cuda_error_among_peers_blames_only_the_gpus_at_work() {
    let report = diag(&rig(&[&[], &[DeviceFault::CudaError(719)], &[]]), "peer", 1);
    let blames = [0, 1, 2].map(|gpu| blame(result(&report, Test::Peer, gpu)));
    assert_eq!(blames, [None, Some(Blame::Hardware), None]);
    assert_is(
        result(&report, Test::Peer, 2),
        Outcome::Skipped,
        "another GPU",
    );
}

#[test]
fn a_watchdog_is_a_fault_of_the_configuration() {
    let rig = rig(&[&[]]);
    rig.node.set_reading(0, "kernel-timeout", 1).unwrap();
    let report = diag(&rig, "long-kernel", 1);
    assert_eq!(
        blame(result(&report, Test::LongKernel, 0)),
        Some(Blame::Configuration)
    );
}

/// Starts an hour's test, and waits until its worker has opened the GPU.
fn start_long_test(rig: &Rig) -> (Child, String) {
    let mut command = rig.command("ctl");
    command.args(["diag", "--json", "memory", "pcie", "--duration", "1h"]);
    let client = command
        .stdout(Stdio::piped())
        .spawn()
        .expect("the client starts");
    let worker = eventually(|| rig.node.device_user(0)).expect("a worker opens the GPU");
    (client, format!("/proc/{worker}"))
}

fn report_of(mut client: Child) -> Report {
    let mut json = String::new();
    let read = client
        .stdout
        .take()
        .map(|mut output| output.read_to_string(&mut json));
    assert!(read.is_some_and(|read| read.is_ok()) && client.wait().is_ok());
    serde_json::from_str(&json).expect("the client prints a report")
}

#[test]
fn ctrl_c_leaves_no_worker_and_no_pass() {
    let rig = rig(&[&[]]);
    let (client, worker) = start_long_test(&rig);
    kill_process(Pid::from_child(&client), Signal::INT).unwrap();
    let report = report_of(client);
    assert_eq!(report.tests.len(), 2);
    assert!(report.tests.iter().all(|result| result.interrupted));
    assert!(!std::path::Path::new(&worker).exists());
    let blames_the_gpus = |check: &&Check| check.detail.contains("no GPU answers");
    assert_eq!(report.checks.iter().find(blames_the_gpus), None);
}

#[test]
fn a_process_that_comes_to_the_gpu_ends_the_test() {
    for processes in ["compute-processes", "graphics-processes"] {
        let rig = rig(&[&[]]);
        let (client, _) = start_long_test(&rig);
        rig.node.set_reading(0, processes, 1).unwrap();
        let report = report_of(client);
        for test in [Test::Memory, Test::Pcie] {
            assert_is(
                result(&report, test, 0),
                Outcome::Skipped,
                "another process",
            );
        }
    }
}
