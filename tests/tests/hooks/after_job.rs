//! The test in a job's epilog.

use std::thread;

use gpunode_core::{finding::Outcome, report::Verdict};
use gpunode_sim::{cpu_device::DeviceFault, node::SimNode, stage::eventually};
use rustix::process::Signal;

use crate::batch::{BAD_SM, Cluster};

#[test]
fn a_gpu_that_turns_bad_in_a_job_drains_the_node_before_the_epilog_returns() {
    let node = Cluster::new(2, "jobs.after-job.min-gap = '0s'");
    node.job("1", "1", 0);
    node.start_job("2", "1");
    node.node.plant(1, BAD_SM).unwrap();
    node.end_job("2", 0);
    node.slurm_prolog("3", "0").exits(1).says("sm 0000:2a:00");
    assert_eq!(node.conclusion("2"), "hardware");
    assert_eq!(node.conclusion("1"), "clean");
    node.wait_for("the fault to name the job", |report| {
        report.faults[0].struck.jobs == ["2"]
    });
    node.ctl(&["status"]).says("jobs:   batch job 2");
}

#[test]
fn a_recent_pass_excuses_a_gpu_unless_its_job_failed_or_something_cast_doubt_on_it() {
    let node = Cluster::new(2, "");
    assert!(!node.is_tested_by(0, || node.job("1", "0", 0)));
    assert!(node.is_tested_by(0, || node.job("2", "0", 1)));
    // Until the look that follows that test, it is still owed, and would pass for the doubt below.
    node.wait_for("the pass to count", |report| report.owed.is_empty());
    assert!(node.is_tested_by(0, || {
        node.start_job("3", "0");
        node.node
            .log_xid(0, 13, "pid=1, name=a, Graphics Exception")
            .unwrap();
        node.wait_for("the doubt", |report| report.last_passes[0].tested_after_job);
        node.end_job("3", 0);
    }));
    assert!(!node.is_tested_by(0, || node.job("4", "0", 0)));
    assert!(!node.is_tested_by(1, || node.job("5", "0", 1)));

    // None of it belongs in the history, or changes the reason.
    let events = node.events();
    assert!(
        events
            .iter()
            .all(|entry| !entry.message.contains("after") || entry.message.contains("boot")),
        "{events:#?}"
    );
    assert_eq!(node.status().reason, "2 GPUs, all checks passed");
}

#[test]
fn a_crashing_array_gets_three_tests_and_no_more_even_across_a_restart() {
    let mut node = Cluster::new(1, "");
    let tested =
        |node: &Cluster, job: u32| node.is_tested_by(0, || node.job(&job.to_string(), "0", 1));
    assert_eq!(
        [1, 2, 3, 4, 5].map(|job| tested(&node, job)),
        [true, true, true, false, false]
    );
    node.restart(Signal::TERM);
    assert!(!tested(&node, 6));
    assert_eq!(node.status().verdict, Verdict::Healthy);
}

#[test]
fn a_gpu_that_another_claim_may_cover_is_not_tested() {
    let node = Cluster::new(2, "jobs.after-job.min-gap = '0s'");
    node.start_job("1", "0");
    assert!(!node.is_tested_by(0, || node.job("2", "0,1", 0)));
    assert!(node.is_tested_by(0, || node.end_job("1", 0)));
}

#[test]
fn the_test_runs_beside_a_long_run_on_other_gpus_and_leaves_it_alone() {
    let node = Cluster::new(2, "jobs.after-job.min-gap = '0s'");
    node.ctl(&["diag", "memory", "--duration", "1h", "--detach"])
        .exits(0);
    node.wait_for_worker(0);
    node.wait_for_worker(1);
    assert!(node.is_tested_by(0, || node.job("1", "0", 0)));
    assert_eq!(
        node.client().schedule().unwrap().running.unwrap().name,
        "diag"
    );
}

#[test]
fn the_next_job_wins_over_a_test_that_its_scheduler_does_not_wait_for() {
    let node = Cluster::new(1, "jobs.after-job = { min-gap = '0s', duration = '1h' }");
    node.start_job("1", "0");
    thread::scope(|scope| {
        scope.spawn(|| node.end_job("1", 0));
        node.wait_for_worker(0);
        node.start_job("2", "0");
        assert!(node.worker(0).is_none());
    });
    let report = node.status();
    assert_eq!(
        (report.verdict, &*report.reason),
        (Verdict::Healthy, "1 GPU, all checks passed")
    );
}

#[test]
fn an_epilog_returns_at_its_deadline_and_that_is_no_fault() {
    let node = Cluster::new(1, "jobs.after-job = { min-gap = '0s', duration = '1h' }");
    node.job("1", "0", 0);
    assert_eq!(
        node.client().schedule().unwrap().running.unwrap().name,
        "after-job"
    );
    assert_eq!(node.status().verdict, Verdict::Healthy);
}

#[test]
fn an_epilog_leaves_a_dead_daemon_a_note_and_no_ticket() {
    let mut node = Cluster::new(1, "jobs.after-job.min-gap = '0s'");
    node.start_job("1", "0");
    node.node.plant(0, DeviceFault::Hang).unwrap();
    node.stop(Signal::KILL);
    node.end_job("1", 7);
    node.node.mend_device(0).unwrap();
    node.start();
    eventually(|| (node.conclusion("1") == "clean").then_some(())).unwrap();
    assert_eq!(node.trace("1")["ending"]["exit"], 7);
    assert_eq!(
        node.paths
            .runtime_dir
            .join("job-notes")
            .read_dir()
            .unwrap()
            .count(),
        0
    );
}

#[test]
fn what_a_job_leaves_behind_warns_until_it_is_gone_or_accepted() {
    type Change = fn(&SimNode);
    let cases: [(Change, &str, Change); 4] = [
        (
            |node| _ = node.make_busy(0).unwrap(),
            "a process",
            |node| node.make_idle(0).unwrap(),
        ),
        (
            |node| node.set_reading(0, "memory-used", 500 << 20).unwrap(),
            "500 MiB in use",
            |node| node.set_reading(0, "memory-used", 0).unwrap(),
        ),
        (
            |node| node.set_reading(0, "power-limit-mw", 300_000).unwrap(),
            "the power limit at 300 W, not 700 W",
            |node| node.set_reading(0, "power-limit-mw", 700_000).unwrap(),
        ),
        (
            |node| node.set_reading(0, "application-clock", 900).unwrap(),
            "the application clock at 900 MHz",
            |_| {},
        ),
    ];
    let node = Cluster::new(1, "monitor.interval = '300ms'");
    for (job, (leave, words, undo)) in cases.into_iter().enumerate() {
        node.start_job(&job.to_string(), "0");
        node.wait_for("the claim", |report| !report.claims.is_empty());
        node.trace(&job.to_string());
        leave(&node.node);
        node.end_job(&job.to_string(), 0);
        let report = node.wait_for_verdict(Verdict::Degraded);
        let check = report
            .checks
            .iter()
            .find(|check| check.name == "left-behind")
            .unwrap();
        assert!(
            check
                .detail
                .contains(&format!("batch job {job} left {words}")),
            "{check:?}"
        );
        assert_eq!(check.outcome, Outcome::Warn);
        undo(&node.node);
        if words.contains("clock") {
            node.ctl(&["clear", "left-behind-0000:19:00"]).exits(0);
        }
        node.wait_for_verdict(Verdict::Healthy);
    }
}
