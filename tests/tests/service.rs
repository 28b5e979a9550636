//! A fault's life, and the verbs that an admin uses along it.

mod rig;

use std::{
    io::{BufRead, BufReader},
    process::Stdio,
};

use gpunode_core::{
    history::Entry,
    node::ScheduleListing,
    report::{DrainedBy, Verdict},
    toolchain::Method,
};
use gpunode_sim::{cpu_device::DeviceFault, cpu_probes::Plant, node::SimNode, stage::eventually};
use gpunoded::platform::Platform;
use rig::Rig;
use rustix::process::{Pid, Signal, kill_process};

const LONG_DIAG: [&str; 4] = ["diag", "gemm-fp64", "--duration", "10m"];

fn wait_until_testing(rig: &Rig) {
    let testing = || {
        rig.client()
            .schedule()
            .ok()?
            .running
            .filter(|run| run.doing.contains("gemm-fp64"))
    };
    assert!(eventually(testing).is_some(), "{}", rig.daemon_log());
}

#[test]
fn a_drill_drains_even_a_cpu_node_until_it_is_cleared() {
    let rig = Rig::new(0);
    rig.configure("node.expected-gpus = 0");
    let _daemon = rig.start();
    rig.ctl(&["drill", "31"]).exits(2);
    rig.ctl(&["drill", "79"])
        .exits(0)
        .says("DRAINED")
        .says("DRILL");
    assert!(rig.status().faults[0].drill);
    rig.ctl(&["drill", "--clear"]).exits(0).says("HEALTHY");
}

#[test]
fn clear_all_ends_every_fault_and_leaves_an_operators_drain() {
    let rig = Rig::new(2);
    let _daemon = rig.start();
    rig.ctl(&["clear"]).exits(2);
    rig.ctl(&["clear", "--all", "xid79"]).exits(2);
    rig.ctl(&["clear", "--all"])
        .exits(0)
        .says("cleared 0 faults");

    for gpu in 0..2 {
        rig.node
            .log_xid(gpu, 79, "GPU has fallen off the bus.")
            .unwrap();
    }
    rig.wait_for("both faults", |report| report.faults.len() == 2);
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    rig.ctl(&["clear", "--all"])
        .exits(0)
        .says("cleared 2 faults");
    let report = rig.status();
    assert_eq!(report.faults, []);
    assert!(report.drained_by.contains(&DrainedBy::Operator));
}

#[test]
fn clear_all_names_a_fault_whose_check_still_fails() {
    let rig = Rig::new(1);
    rig.configure("monitor.site-checks.disk.command = 'exit 2'");
    let _daemon = rig.start();
    rig.wait_for_verdict(Verdict::Drained);
    rig.ctl(&["clear", "--all"]).exits(1).says("site-disk");
    assert_eq!(rig.status().faults.len(), 1);
}

#[test]
fn observe_only_records_what_it_would_have_done() {
    let rig = Rig::new(1);
    rig.configure("node.observe-only = true");
    let _daemon = rig.start();
    rig.node
        .log_xid(0, 79, "GPU has fallen off the bus.")
        .unwrap();
    assert!(rig.wait_for_verdict(Verdict::Degraded).would_drain);
    rig.ctl(&["status"]).exits(0).says("observe-only");
    rig.ctl(&["events"]).says("observe-only: would drain");
    assert!(!rig.paths.standing_drain().exists());
}

#[test]
fn a_pause_hides_a_driver_upgrade_and_outlives_its_reboot() {
    let rig = Rig::new(1);
    let daemon = rig.start();
    rig.ctl(&[&LONG_DIAG[..], &["--detach"]].concat()).exits(0);
    wait_until_testing(&rig);
    rig.ctl(&["pause"]).exits(0);
    assert!(!rig.client().schedule().unwrap().driver_in_use);
    rig.ctl(&["diag"]).exits(1).says("paused");

    rig.node.install_libraries("590.44.01").unwrap();
    rig.node.install_module("590.44.01").unwrap();
    daemon.end(Signal::TERM).unwrap();
    let daemon = rig.start();
    assert_eq!(rig.status().drained_by, [DrainedBy::Pause]);
    daemon.end(Signal::TERM).unwrap();
    rig.node.reboot().unwrap();
    let _daemon = rig.start();
    assert_eq!(rig.status().drained_by, [DrainedBy::Pause]);

    rig.ctl(&["unpause"]).exits(0);
    rig.wait_for_verdict(Verdict::Healthy);
    assert!(rig.events().iter().all(|event| event.kind != "fault"));
    rig.ctl(&["events"]).says("-> 590.44.01");
}

#[test]
fn accepting_a_replacement_retires_the_old_cards_faults() {
    let rig = Rig::new(2);
    let daemon = rig.start();
    rig.node
        .log_xid(1, 79, "GPU has fallen off the bus.")
        .unwrap();
    rig.wait_for_verdict(Verdict::Drained);
    daemon.end(Signal::TERM).unwrap();
    let new_card = rig.node.replace_card(1).unwrap();
    rig.node.reboot().unwrap();

    let _daemon = rig.start();
    rig.ctl(&["diag", "memory"]).exits(1).says("xid79");
    rig.ctl(&["inventory"])
        .exits(0)
        .says(&SimNode::uuid(1))
        .says(&new_card);
    rig.ctl(&["inventory", "accept"])
        .exits(0)
        .says("retired 1 card");
    rig.wait_for_verdict(Verdict::Healthy);
    rig.ctl(&["events", "--gpu", &SimNode::uuid(1)])
        .exits(0)
        .says("its card was retired");
}

#[test]
fn events_are_filtered_by_gpu_and_time_and_can_be_followed() {
    let rig = Rig::new(2);
    let _daemon = rig.start();
    let mut follower = rig
        .command("ctl")
        .args(["events", "--json", "--follow", "--gpu", "1"])
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    rig.ctl(&["drill", "48", "--gpu", "0"]).exits(0);
    rig.ctl(&["drill", "79", "--gpu", "1"]).exits(0);

    let first = BufReader::new(follower.stdout.take().unwrap())
        .lines()
        .next()
        .unwrap()
        .unwrap();
    follower.kill().unwrap();
    follower.wait().unwrap();
    let entry: Entry = serde_json::from_str(&first).unwrap();
    assert_eq!(
        (entry.kind.as_str(), entry.subject.gpu),
        ("fault", Some(SimNode::uuid(1)))
    );

    rig.ctl(&["events", "--since", "2h"]).says("drill-xid48");
    assert_eq!(rig.ctl(&["events", "--since", "0s"]).exits(0).stdout, "");
    rig.ctl(&["events", "--gpu", "7"]).exits(2);
}

#[test]
fn diag_says_who_runs_it_and_passes_on_a_drained_node() {
    let rig = Rig::new(2);
    rig.ctl(&["diag", "sm"]).exits(0).says("stand-alone");
    assert!(!rig.paths.state_dir.exists() && !rig.paths.snapshot().exists());

    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "acceptance"]).exits(0);
    let report = rig
        .ctl(&["diag", "sm", "--gpu", "1", "--json"])
        .exits(0)
        .says("through the daemon")
        .report();
    assert_eq!(
        report
            .tests
            .iter()
            .map(|test| test.subject.pci)
            .collect::<Vec<_>>(),
        [Some(SimNode::pci(1))]
    );
    rig.ctl(&["diag", "--gpu", "9"])
        .exits(2)
        .says("no GPU here");
}

#[test]
fn diag_with_no_gpu_points_to_the_simulator() {
    Rig::new(0)
        .ctl(&["diag"])
        .exits(3)
        .says("no GPU to test")
        .says("cargo run --release -p gpunode-sim");
}

#[test]
fn a_diag_that_a_pause_overtakes_names_the_pause_and_not_a_missing_gpu() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    // The run waits for a look at the node, which now never comes.
    rig.node.hang_driver().unwrap();
    rig.ctl(&["diag", "--detach"]).exits(0);
    rig.ctl(&["pause", "--reason", "new driver"]).exits(0);
    let run = rig.ctl(&["diag", "--attach"]).exits(3).says("new driver");
    assert!(!run.stderr.contains("no GPU"), "{}", run.stderr);
    assert!(rig.ctl(&["diag", "--attach", "--json"]).report().cut_short);
}

#[test]
fn a_detached_diag_is_listed_and_can_be_cancelled_and_attached_to() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&[&LONG_DIAG[..], &["--detach"]].concat()).exits(0);
    wait_until_testing(&rig);
    rig.ctl(&["schedule"])
        .exits(0)
        .says("Running: diag")
        .says("needs-prolog = false");
    rig.ctl(&["diag"]).exits(1).says("another diag is running");

    let list: ScheduleListing = rig.ctl(&["jobs", "cancel", "--json"]).exits(0).json();
    assert_eq!(list.running, None);
    assert!(
        rig.ctl(&["diag", "--attach", "--json"])
            .exits(3)
            .report()
            .tests[0]
            .interrupted
    );
    rig.ctl(&["status"]).exits(0);
}

#[test]
fn ctrl_c_cancels_the_daemons_run() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let mut diag = rig
        .command("ctl")
        .args(LONG_DIAG)
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    wait_until_testing(&rig);
    kill_process(Pid::from_child(&diag), Signal::INT).unwrap();
    assert_eq!(diag.wait().unwrap().code(), Some(3));
    assert_eq!(rig.client().schedule().unwrap().running, None);
}

#[test]
fn a_schedule_entry_runs_by_itself_and_jobs_shows_its_result() {
    let rig = Rig::new(1);
    rig.configure("schedule.needs-prolog = false\n[jobs.often]\ntests = ['sm']\nevery = '1s'");
    let _daemon = rig.start();
    rig.wait_for_log("often ended: pass");
    rig.ctl(&["jobs"]).exits(0).says("every 1s").says("pass, ");
}

#[test]
fn brief_status_is_the_same_on_equal_nodes() {
    let brief = |name: &str, temperature: u32| {
        let rig = Rig::new(2);
        rig.node.write("/proc/sys/kernel/hostname", name).unwrap();
        rig.node.set_reading(0, "temperature", temperature).unwrap();
        let _daemon = rig.start();
        rig.ctl(&["status", "--brief"]).exits(0).stdout
    };
    assert_eq!(
        [brief("gn001", 31), brief("gn002", 47)],
        ["healthy, 2 GPUs\n"; 2]
    );
}

#[test]
fn a_slow_gpu_is_not_cleared_by_a_test_without_its_siblings() {
    let rig = Rig::new(3);
    rig.node
        .plant(1, DeviceFault::Slow { percent: 70 })
        .unwrap();
    let _daemon = rig.start();
    rig.ctl(&["diag", "memory"])
        .exits(1)
        .says("beside another GPU");
    rig.ctl(&["diag", "memory", "--gpu", "1", "--duration", "3s"])
        .exits(1);
    assert_eq!(rig.status().verdict, Verdict::Drained);
    rig.node.mend_device(1).unwrap();
    rig.ctl(&["diag", "memory", "--duration", "3s"]).exits(0);
}

#[test]
fn wrong_answers_that_follow_one_gpu_are_not_taken_for_the_toolkits_in_a_retest() {
    let rig = Rig::new(3);
    rig.configure("faults = { retest-after = '1s', wrong-answer = 'retest' }");
    rig.node
        .install_toolkit("/usr/local/cuda-12.4", "12.4.1")
        .unwrap();
    let plant = Plant {
        gpu: Some(SimNode::uuid(1)),
        method: Some(Method::NvccNative),
        ..Plant::default()
    };
    rig.node.plant_under_probes(&[plant]).unwrap();
    let _daemon = rig.start();
    rig.ctl(&["diag", "toolchain"])
        .exits(1)
        .says("equal GPUs do not give");
    rig.wait_for_log("retest ended");
    assert!(
        rig.daemon_log()
            .contains("retest started: toolchain on 3 GPUs")
    );
    rig.ctl(&["diag", "toolchain", "--gpu", "1"]).exits(1);
    assert_eq!(rig.status().verdict, Verdict::Drained);
}

#[test]
fn a_diag_that_is_cut_short_says_so_first_and_exits_3() {
    let rig = Rig::new(2);
    let _daemon = rig.start();
    for cancels in [true, false] {
        rig.ctl(&["diag", "selftest", "power", "--duration", "10m", "--detach"])
            .exits(0);
        let has_begun = || {
            let run = rig.client().run(0).ok()?;
            (run.doing == "power").then_some(())
        };
        assert!(eventually(has_begun).is_some());
        if cancels {
            rig.ctl(&["jobs", "cancel"]).exits(0);
        } else {
            rig.node.make_busy(0).unwrap();
            rig.node.make_busy(1).unwrap();
        }
        let report = rig.ctl(&["diag", "--attach", "--json"]).exits(3).report();
        assert!(report.cut_short && report.tests.iter().any(|test| test.ran()));
        rig.ctl(&["diag", "--attach"])
            .says("simulated-node  UNKNOWN: cut short in power");
    }
    rig.ctl(&["status"]).exits(0).says("HEALTHY");
}

#[test]
fn an_empty_gpu_or_a_path_to_nothing_starts_no_test() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let nothing = rig.node.path("/nope");
    let nothing = nothing.to_str().unwrap();
    for wrong in [
        &["diag", "--gpu="][..],
        &["diag", "--gpu=0,"],
        &["drill", "79", "--gpu="],
        &["diag", "standard", "--cuda", nothing],
        &["diag", "sm", "mpi", "--mpicc", nothing],
    ] {
        rig.ctl(wrong).exits(2);
    }
    assert!(
        rig.events()
            .iter()
            .all(|event| !event.message.contains("started"))
    );

    let no_toolkit = rig.node.path("/etc");
    rig.ctl(&[
        "diag",
        "sm",
        "toolchain",
        "--cuda",
        no_toolkit.to_str().unwrap(),
    ])
    .exits(3);
    rig.ctl(&["status"]).exits(0);
}

#[test]
fn an_xid_during_a_pause_stays_with_the_card_that_had_it() {
    let rig = Rig::new(2);
    let daemon = rig.start();
    rig.ctl(&["pause"]).exits(0);
    rig.node
        .log_xid(1, 79, "GPU has fallen off the bus.")
        .unwrap();
    let report = rig.wait_for("the fault", |report| !report.faults.is_empty());
    assert_eq!(report.faults[0].subject.gpu, Some(SimNode::uuid(1)));
    rig.ctl(&["events", "--gpu", "1"]).exits(0).says("xid79");
    rig.ctl(&["drill", "48", "--gpu", "1"]).exits(0);

    daemon.end(Signal::TERM).unwrap();
    rig.node.replace_card(1).unwrap();
    rig.node.reboot().unwrap();
    let _daemon = rig.start();
    rig.ctl(&["unpause"]).exits(1);
    rig.ctl(&["inventory", "accept"]).exits(0);
    rig.wait_for_verdict(Verdict::Healthy);
}

#[test]
fn a_suspect_that_waits_is_shown_with_the_command_that_tests_it() {
    let rig = Rig::new(2);
    rig.configure("kernel-log.programs-before-test = 2");
    let _daemon = rig.start();
    for (pid, name) in [(71, "lammps"), (72, "gromacs")] {
        let text = format!("pid={pid}, name={name}, Ch 00000008");
        rig.node.log_xid(1, 43, &text).unwrap();
    }
    rig.wait_for_log("so it gets a test");
    for verb in ["status", "jobs"] {
        rig.ctl(&[verb])
            .exits(0)
            .says("gpunodectl diag standard --gpu 1 ");
    }
    rig.ctl(&["diag", "standard", "--gpu", "1"]).exits(0);
    assert!(!rig.ctl(&["status"]).exits(0).stdout.contains("owed"));
}

#[test]
fn unloading_the_driver_again_and_again_needs_no_operator() {
    let rig = Rig::new(1);
    rig.configure("monitor.interval = '1s'");
    let _daemon = rig.start();
    let version = rig.status().versions["module"].clone();
    for _ in 0..3 {
        rig.node.unload_driver().unwrap();
        rig.wait_for_verdict(Verdict::Drained);
        rig.node.load_driver(&version).unwrap();
        rig.wait_for("no fault", |report| report.faults.is_empty());
    }
}
