//! A batch job against a test: the job always wins.

use gpunode_core::{
    finding::Outcome,
    report::{Report, Verdict},
    run::TestResult,
};
use gpunode_sim::{node::SimNode, stage::Daemon};
use rustix::process::Signal;

use crate::{
    load::wait_until,
    rig::{Rig, Run},
};

const OWED_TEST: &str = "schedule.retry-after = '100ms'
[jobs.long]
tests = ['memory']
duration = '1h'
after-change = true
";

/// Yield-timeout is so long that a loaded machine does not run into it.
fn start(gpus: usize, toml: &str) -> (Rig, Daemon) {
    let rig = Rig::new(gpus);
    let usual = "[scheduler]\ngpu-order = 'pci'\nyield-timeout = '2m'";
    rig.drop_in("20-usual", usual).unwrap();
    rig.configure(toml);
    let daemon = rig.start();
    (rig, daemon)
}

/// The GPUs on which the daemon will run a test now.
fn testable(rig: &Rig) -> Vec<u32> {
    let report = rig.ctl(&["diag", "sm", "--json"]).report();
    let was_tested = |subject| {
        let mut results = report.tests.iter();
        results.any(|result| result.ran() && result.subject.is(&subject))
    };
    let tested = report.gpus.iter().filter(|gpu| was_tested(gpu.subject()));
    tested.map(|gpu| gpu.index).collect()
}

#[track_caller]
fn assert_merely_interrupted(rig: &Rig, report: &Report) {
    assert!(report.tests.iter().any(|result| result.interrupted));
    let is_harmless = |result: &TestResult| result.outcome <= Outcome::Pass;
    assert!(report.tests.iter().all(is_harmless), "{:?}", report.tests);
    assert_eq!(rig.status().verdict, Verdict::Healthy);
}

#[test]
fn a_prolog_returns_with_its_gpu_free_and_leaves_the_others_to_the_test() {
    let (rig, _daemon) = start(2, "");
    let workers = rig.burn();
    let without_gpu = [("SLURM_JOB_ID", "6")];
    rig.hook_with("slurm-prolog", &without_gpu).exits(0);
    assert!(workers[0].is_there() && workers[1].is_there());

    rig.slurm_prolog("7", "1").exits(0);
    assert!(workers[0].is_there() && !workers[1].is_there());
    rig.slurm_prolog("8", "0").exits(0);
    assert!(!workers[0].is_there());
    assert_merely_interrupted(&rig, &rig.diag_result());
}

#[test]
fn a_claim_keeps_tests_away_until_the_last_epilog_even_across_a_restart() {
    let (rig, daemon) = start(2, "");
    rig.slurm_prolog("7", "1").exits(0);
    rig.slurm_prolog("8", "1").exits(0);
    daemon.end(Signal::KILL).unwrap();
    let _daemon = rig.start();
    rig.slurm_epilog("7").exits(0);
    assert_eq!(testable(&rig), [0]);
    rig.slurm_epilog("8").exits(0);
    assert_eq!(testable(&rig), [0, 1]);
}

#[test]
fn a_scheduler_that_names_no_gpus_claims_them_all() {
    let (rig, _daemon) = start(2, "");
    for (prolog, epilog, job) in [
        ("pbs", "pbs-epilog", ("PBS_JOBID", "7[1].head")),
        ("lsf", "lsf-epilog", ("LSB_JOBID", "7")),
        ("grid-engine-prolog", "grid-engine-epilog", ("JOB_ID", "7")),
    ] {
        let workers = rig.burn();
        rig.hook_with(prolog, &[job]).exits(0);
        assert!(!workers[0].is_there() && !workers[1].is_there(), "{prolog}");
        rig.diag_result();
        assert_eq!(testable(&rig), [0_u32; 0], "{prolog}");
        rig.hook_with(epilog, &[job]).exits(0);
    }
    assert_eq!(testable(&rig), [0, 1]);
}

#[test]
fn a_refused_job_claims_nothing() {
    let (rig, _daemon) = start(1, "");
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    let workers = rig.burn();
    rig.slurm_prolog("7", "0").exits(1);
    assert!(workers[0].is_there());
    rig.ctl(&["jobs", "cancel"]).exits(0);
    assert_eq!(testable(&rig), [0]);
}

#[test]
fn a_job_is_refused_rather_than_given_a_gpu_that_a_test_still_has() {
    let (rig, daemon) = start(1, "scheduler.yield-timeout = '200ms'");
    let workers = rig.burn();
    daemon.signal(Signal::STOP).unwrap();
    rig.slurm_prolog("7", "0")
        .exits(1)
        .says("a test has not let go of the job's GPU within 200ms");
    assert!(workers[0].is_there());
    daemon.signal(Signal::CONT).unwrap();
    rig.ctl(&["jobs", "cancel"]).exits(0);
    assert_eq!(testable(&rig), [0]);
}

#[test]
fn a_test_that_ignores_the_request_is_killed_for_the_job() {
    let (rig, _daemon) = start(1, "");
    let workers = rig.burn();
    workers[0].signal(Signal::STOP);
    rig.slurm_prolog("7", "0").exits(0);
    assert!(!workers[0].is_there());
}

#[test]
fn a_stand_alone_diag_yields_too() {
    let (rig, daemon) = start(1, "scheduler.check-timeout = '2m'");
    drop(daemon);
    std::thread::scope(|scope| {
        let diag = scope.spawn(|| rig.ctl(&["diag", "memory", "--duration", "3m", "--json"]));
        let worker = rig.wait_for_worker(0);
        rig.slurm_prolog("7", "0").exits(0);
        assert!(!worker.is_there());
        assert!(diag.join().unwrap().report().tests[0].interrupted);
    });
}

#[test]
fn a_foreign_process_stops_the_test_on_its_gpu() {
    let (rig, _daemon) = start(2, "");
    let workers = rig.burn();
    rig.node.make_busy(0).unwrap();
    wait_until("the test to leave", || !workers[0].is_there());
    assert!(workers[1].is_there());
    rig.node.make_busy(1).unwrap();
    assert_merely_interrupted(&rig, &rig.diag_result());
}

#[test]
fn the_first_prolog_turns_the_schedule_on_and_an_interrupted_test_runs_again() {
    let (rig, daemon) = start(1, OWED_TEST);
    drop(daemon);
    rig.node.install_libraries("590.1").unwrap();
    rig.node.install_module("590.1").unwrap();
    rig.node.load_driver("590.1").unwrap();
    // On a node that takes no jobs yet, the test would run at once, out of service.
    rig.node.start_process("slurmd", &[]).unwrap();
    let _daemon = rig.start();
    rig.ctl(&["jobs"]).says("no prolog has run here");
    assert!(rig.worker(0).is_none());

    for job in ["7", "8"] {
        rig.slurm_prolog(job, "0").exits(0);
        assert!(rig.worker(0).is_none());
        rig.slurm_epilog(job).exits(0);
        rig.wait_for_worker(0);
    }
    assert_eq!(rig.status().verdict, Verdict::Healthy);
}

#[test]
fn the_claim_of_a_vanished_job_ends_with_its_lifetime_or_its_boot() {
    let (rig, daemon) = start(1, "scheduler.claim-lifetime = '1s'");
    rig.slurm_prolog("7", "0").exits(0);
    wait_until("the claim to expire", || testable(&rig) == [0]);
    drop(daemon);

    rig.configure("");
    let daemon = rig.start();
    rig.slurm_prolog("8", "0").exits(0);
    assert_eq!(testable(&rig), [0_u32; 0]);
    drop(daemon);
    rig.node.reboot().unwrap();
    let _daemon = rig.start();
    assert_eq!(testable(&rig), [0]);
}

#[test]
fn diag_inside_a_job_tests_that_jobs_gpus_stand_alone() {
    let (rig, _daemon) = start(2, "");
    rig.slurm_prolog("7", "0").exits(0);
    rig.slurm_prolog("8", "1").exits(0);
    let in_job =
        |arguments: &[&str]| Run::of(rig.command("ctl").env("SLURM_JOB_ID", "7").args(arguments));
    let run = in_job(&["diag", "sm", "--json"]).says("stand-alone: this is a batch job");
    let tests = run.report().tests;
    assert_eq!(tests[0].outcome, Outcome::Pass);
    assert!(tests[1].detail.contains("slurm job 8 has the GPU"));
    assert_eq!(rig.status().tests, []);

    in_job(&["diag", "sm", "--detach"])
        .exits(0)
        .says("the daemon is testing");
    in_job(&["diag", "--attach"]).says("through the daemon");
}

#[test]
fn diag_inside_a_job_leaves_out_idle_gpus_that_the_job_was_not_given() {
    let rig = Rig::new(3);
    let diag = |devices: &str| {
        let job = [("SLURM_JOB_ID", "7"), ("CUDA_VISIBLE_DEVICES", devices)];
        Run::of(rig.command("ctl").envs(job).args(["diag", "sm", "--json"]))
    };
    let tested = |devices: &str| -> Vec<_> {
        let tests = diag(devices).exits(0).report().tests;
        tests.iter().map(|test| test.subject.pci.unwrap()).collect()
    };
    assert_eq!(tested("1"), [SimNode::pci(1)]);
    assert_eq!(tested(&SimNode::uuid(2)), [SimNode::pci(2)]);
    diag("").exits(2).says("this batch job has no GPU");

    // A cgroup hides the others, and the job's own then count from 0.
    rig.node.withhold(0).unwrap();
    rig.node.withhold(1).unwrap();
    assert_eq!(tested("0"), [SimNode::pci(2)]);
}

#[test]
#[ignore = "needs root"]
fn an_unprivileged_prolog_stops_a_test_but_does_not_turn_the_schedule_on() {
    let (rig, _daemon) = start(1, "");
    let workers = rig.burn();
    rig.hook_as_nobody("lsf", &[("LSB_JOBID", "7")]).exits(0);
    assert!(!workers[0].is_there());
    rig.ctl(&["jobs"]).says("no prolog has run here");
}
