//! Slurm, set up from config/slurm.

use std::{collections::BTreeSet, fs, thread};

use gpunode_core::{
    finding::Outcome,
    report::{Report, Verdict},
    run::TestResult,
};
use gpunode_sim::node::SimNode;
use gpunoded::platform::Platform;
use rustix::process::Signal;

use crate::{
    host::{AS_USER, example, install, output_of, sh, wait_for_output},
    slurm_cluster::Cluster,
};

const FAULT: &str = "drained|gpunode: xid79 0000:19:00";

#[test]
#[ignore = "needs tests/rig/run"]
fn a_crowd_of_short_jobs_races_back_to_back_tests_and_none_fails_or_overlaps_one() {
    const JOBS: usize = 200;
    let (cluster, _daemon) = Cluster::started(8);
    let script = "gpu-is-free $SLURM_JOB_GPUS && sleep 0.0$((SLURM_JOB_ID % 10)) && \
                  gpu-is-free $SLURM_JOB_GPUS && echo alone";
    let options = format!("--gres=gpu:1 --array=1-{JOBS}");

    // The first jobs meet running tests for certain; the later ones race tests that are starting.
    cluster.burn();
    let mut results: Vec<TestResult> = Vec::new();
    thread::scope(|scope| {
        let jobs = scope.spawn(|| cluster.submit(&format!("--wait {options}"), script));
        results.extend(cluster.diag_result().tests);
        while !jobs.is_finished() {
            let test = ["diag", "memory", "--duration", "500ms", "--json"];
            results.extend(cluster.ctl(&test).report().tests);
        }
    });

    assert_eq!(output_of("cat slurm-*.out"), ["alone"; JOBS].join("\n"));
    let unclean = "scontrol -o show job | grep -v 'JobState=COMPLETED.* Restarts=0 '";
    assert_eq!(sh(unclean).stdout, "");
    assert!(results.iter().all(|result| result.outcome <= Outcome::Pass));
    let was_displaced = |result: &&TestResult| result.interrupted && result.seconds > 0.0;
    let displaced = results.iter().filter(was_displaced).count();
    println!("figure: {displaced} running tests gave way to {JOBS} jobs");
    assert!(displaced > 0, "no job met a test");
    assert_eq!(cluster.calls("update"), 0);
    assert_eq!(cluster.status().verdict, Verdict::Healthy);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_fault_drains_and_its_repair_undrains() {
    let cluster = Cluster::new(2, "");
    cluster.simulate_client();
    let daemon = cluster.start_all("");
    cluster.break_gpu();
    cluster.node.drop_off_bus(0).unwrap();
    cluster.wait_for_state(FAULT);
    let job = cluster.submit("--gres=gpu:1", "true");
    wait_for_output(
        "gpunodectl status; true",
        "slurm: IDLE+DRAIN (gpunode: xid79",
    );

    cluster.update("State=RESUME");
    assert!(cluster.settled_state().contains("|gpunode: xid79"));
    cluster.wait_for_requeue(&job);

    // After a reboot no hook has said what the node is called.
    daemon.end(Signal::TERM).unwrap();
    cluster.node.reboot().unwrap();
    fs::remove_dir_all(&cluster.paths.runtime_dir).unwrap();
    let _daemon = cluster.start();
    cluster.wait_for_verdict(Verdict::Healthy);
    cluster.wait_for_job(&job, "COMPLETED");
    cluster.wait_for_state("idle|");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_job_submitted_during_a_burn_in_runs_with_its_gpu_free() {
    let (cluster, _daemon) = Cluster::started(2);
    let workers = cluster.burn();
    sh("gpu-is-free 0").exits(1);
    let job = cluster.submit("--gres=gpu:1", "[ $SLURM_JOB_GPUS = 0 ] && gpu-is-free 0");
    cluster.wait_for_job(&job, "COMPLETED");
    assert!(workers[1].is_there());

    // An allocation claims its GPUs before it has run any step.
    output_of("salloc --no-shell --gres=gpu:2");
    assert!(
        cluster
            .diag_result()
            .tests
            .iter()
            .any(|test| test.interrupted)
    );
    cluster.ctl(&["diag", "sm"]).exits(3).says("slurm job");
    assert_eq!(cluster.status().verdict, Verdict::Healthy);
    assert_eq!(cluster.calls("update"), 0);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn an_admins_drain_or_down_survives_a_whole_fault_and_recovery() {
    let (cluster, _daemon) = Cluster::started(1);
    for (state, shown) in [("DRAIN", "drained|fan"), ("DOWN", "down|fan")] {
        cluster.update(&format!("State={state} Reason=fan"));
        cluster.break_gpu();
        assert_eq!(cluster.settled_state(), shown);
        cluster.clear_fault();
        assert_eq!(cluster.settled_state(), shown);
        cluster.update("State=RESUME");
    }
    assert_eq!(cluster.calls("update"), 0);

    // One that is made on top of ours.
    cluster.break_gpu();
    cluster.wait_for_state(FAULT);
    cluster.update("State=DRAIN Reason=cable");
    cluster.clear_fault();
    assert_eq!(cluster.settled_state(), "drained|cable");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn an_overdue_test_drains_the_node_waits_for_its_job_and_returns_it() {
    let (cluster, daemon) = Cluster::started(1);
    let script = "touch started; until [ -e done ]; do sleep 0.1; done; gpu-is-free 0";
    let job = cluster.submit("--gres=gpu:1", script);
    wait_for_output("ls", "started");

    let owed = "[jobs.owed]\ntests = ['sm']\nafter-change = true\ndrain-when-overdue = '1s'";
    cluster.drop_in("40-owed", owed).unwrap();
    drop(daemon);
    cluster.node.install_libraries("590.1").unwrap();
    cluster.node.install_module("590.1").unwrap();
    cluster.node.load_driver("590.1").unwrap();
    let _daemon = cluster.start();
    cluster.wait_for_state("draining|gpunode: ");
    cluster.settled_state();
    assert_eq!(cluster.status().tests, []);

    output_of("touch done");
    cluster.wait_for_job(&job, "COMPLETED");
    cluster.wait_for_state("idle|");
    assert_eq!(cluster.status().tests[0].outcome, Outcome::Pass);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn the_controller_goes_away_and_comes_back() {
    let cluster = Cluster::new(1, "");
    let _daemon = cluster.start_all("command-timeout = '3s'");
    let while_away = |change: &dyn Fn()| {
        cluster.stop_controller();
        change();
        cluster.wait_for("the outage", |report| {
            let view = report.scheduler.as_ref();
            view.is_some_and(|view| view.trouble.is_some())
        });
        cluster.ctl(&["status"]).says("slurm: state unknown");
        cluster.start_controller();
    };
    while_away(&|| cluster.break_gpu());
    cluster.wait_for_state(FAULT);
    while_away(&|| cluster.clear_fault());
    cluster.wait_for_job(&cluster.submit("--gres=gpu:1", "true"), "COMPLETED");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_reason_with_quotes_newlines_and_accents_stays_one_harmless_line() {
    let (cluster, _daemon) = Cluster::started(1);
    let reason = "\"Zoë's\" fan [a@1]\nState=RESUME $(touch pwned); 100%s\\";
    cluster.ctl(&["drain", "--reason", reason]).exits(0);
    assert_eq!(
        cluster.settled_state(),
        "drained|gpunode: 'Zoë's' fan [a@1] State=RESUME $(touch pwned); 100%s\\ (by root)"
    );
    assert_eq!(output_of("ls"), "");
    // It reads back as it was written, or else the daemon would write it again and again.
    assert_eq!(cluster.calls("update"), 1);
    cluster.ctl(&["resume"]).exits(0);
    cluster.wait_for_state("idle|");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_prolog_error_is_lifted_only_if_our_refusal_caused_it() {
    let cluster = Cluster::new(1, "Prolog=/etc/slurm/prolog.d/*");
    output_of(
        "mkdir /etc/slurm/prolog.d && ln -s /usr/lib/gpunode/*-slurm-prolog /etc/slurm/prolog.d",
    );
    install("/etc/slurm/prolog.d/site", "#!/bin/sh\nexit 1\n");
    let daemon = cluster.start_all("yield-timeout = '200ms'");
    let job = cluster.submit("--gres=gpu:1", "gpu-is-free 0");
    cluster.wait_for_state("drained|Prolog error");
    assert_eq!(cluster.settled_state(), "drained|Prolog error");
    fs::remove_file("/etc/slurm/prolog.d/site").unwrap();
    output_of(&format!("scancel {job}"));
    cluster.update("State=RESUME");

    // A frozen daemon cannot stop its test, so the prolog has to refuse.
    cluster.burn();
    daemon.signal(Signal::STOP).unwrap();
    let job = cluster.submit("--gres=gpu:1", "gpu-is-free 0");
    cluster.wait_for_state("drained|Prolog error");
    cluster.wait_for_requeue(&job);
    daemon.signal(Signal::CONT).unwrap();
    cluster.ctl(&["jobs", "cancel"]);
    cluster.wait_for_state("idle|");
    cluster.wait_for_job(&job, "COMPLETED");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn without_a_daemon_jobs_run_and_the_health_check_drains_and_undrains() {
    let cluster = Cluster::new(2, "HealthCheckInterval=2");
    cluster.simulate_client();
    drop(cluster.start_all(""));
    cluster.wait_for_job(&cluster.submit("--gres=gpu:1", "true"), "COMPLETED");
    cluster.node.drop_off_bus(1).unwrap();
    cluster.wait_for_state("drained|gpunode: ");
    cluster.node.reset(1).unwrap();
    cluster.wait_for_state("idle|");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_claim_lasts_while_its_job_is_suspended_and_ends_without_an_epilog() {
    let cluster = Cluster::new(1, "Epilog=/bin/true");
    let _daemon = cluster.start_all("");
    let job = cluster.submit("--gres=gpu:1", "touch started; sleep 600");
    wait_for_output("ls", "started");
    output_of(&format!("scontrol suspend {job}"));
    cluster.settled_state();
    cluster.ctl(&["diag", "sm"]).exits(3).says("slurm job");

    output_of(&format!("scancel {job}"));
    cluster.wait_for_job(&job, "CANCELLED");
    cluster.settled_state();
    cluster.ctl(&["diag", "sm"]).exits(0);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_users_diag_and_the_acceptance_job_test_the_gpus_of_their_job() {
    let absent = "NodeName=gn018 NodeAddr=127.0.0.3 State=DOWN Reason=unplugged";
    let cluster = Cluster::new(2, absent);
    cluster.simulate_client();
    let _daemon = cluster.start_all("");
    // The simulated GPUs keep their state in files.
    output_of(&format!("chmod -R a+rwX {:?}", cluster.node.root()));
    let tested = |report: &Report| {
        let passed = report
            .tests
            .iter()
            .filter(|test| test.outcome == Outcome::Pass);
        let gpus = passed.filter_map(|test| test.subject.pci);
        Vec::from_iter(gpus.collect::<BTreeSet<_>>())
    };
    let one = sh(&format!(
        "{AS_USER} srun --gres=gpu:1 gpunodectl diag sm --json"
    ));
    assert_eq!(tested(&one.exits(0).report()), [SimNode::pci(0)]);

    fs::write("acceptance.sbatch", example("slurm/acceptance.sbatch")).unwrap();
    let submit = format!("{AS_USER} sbatch --wait --nodes=1 acceptance.sbatch sm memory");
    sh(&submit).exits(1);
    sh("cat acceptance-*.txt")
        .says("Nothing stands out in 1 node; 1 node did not report")
        .says("gn018");
    let report: Report = sh("sed 's/^ *0: //' acceptance-*.reports | tr -d '\\n'").report();
    assert_eq!(tested(&report), [SimNode::pci(0), SimNode::pci(1)]);
}
