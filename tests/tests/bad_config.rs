//! The daemon, the client and the hooks under a bad config.

mod rig;

use std::{
    fs::{self, Permissions},
    os::unix::fs::{MetadataExt, PermissionsExt},
    path::PathBuf,
};

use gpunode_core::report::Verdict;
use gpunoded::platform::Platform;
use rig::{Rig, Run};
use rustix::process::Signal;

const TYPO: &str = "[node]\nobserve-onyl = true";
const CAUSE: &str = "50-test.toml:2: node.observe-onyl: unknown key";

fn copy_of(rig: &Rig) -> PathBuf {
    rig.paths.state_dir.join("last-good-config.toml")
}

#[test]
fn the_daemon_starts_with_its_last_good_config_and_is_degraded_until_a_reload_succeeds() {
    let rig = Rig::new(2);
    drop(rig.start());
    rig.configure(TYPO);
    // A start that fell back must leave the copy for the next one.
    drop(rig.start());
    let daemon = rig.start();
    let report = rig.wait_for_verdict(Verdict::Degraded);
    assert!(report.reason.contains(CAUSE), "{}", report.reason);
    assert!(
        rig.events()
            .iter()
            .any(|entry| entry.message.contains(CAUSE))
    );

    rig.configure("");
    daemon.signal(Signal::HUP).unwrap();
    rig.wait_for_verdict(Verdict::Healthy);
}

#[test]
fn the_last_good_config_is_the_one_that_was_reloaded_last() {
    let rig = Rig::new(2);
    let daemon = rig.start();
    rig.configure("node.expected-gpus = 3\nnode.observe-only = true");
    daemon.signal(Signal::HUP).unwrap();
    rig.wait_for_verdict(Verdict::Degraded);
    drop(daemon);

    rig.configure(TYPO);
    let _daemon = rig.start();
    rig.ctl(&["status"])
        .exits(0)
        .says("observe-only, or it would be drained");
}

#[test]
fn with_no_usable_copy_a_bad_config_stops_the_start() {
    let rig = Rig::new(1);
    let refuses = || {
        rig.configure(TYPO);
        let run = Run::of(&mut rig.command("daemon"));
        run.exits(2).says(CAUSE).says("no last good config");
    };
    refuses();

    rig.configure("");
    drop(rig.start());
    let copy = fs::read_to_string(copy_of(&rig)).unwrap();
    for spoilt in [
        "main-file =".into(),
        copy + "[settings.faults]\nrepeat-limit = 0",
    ] {
        fs::write(copy_of(&rig), spoilt).unwrap();
        refuses();
    }
}

#[test]
fn a_mistake_in_the_lines_that_move_the_folders_loses_neither_the_daemon_nor_its_drain() {
    let mut rig = Rig::new(1);
    fs::create_dir_all(&rig.paths.state_dir).unwrap();
    let (state, runtime) = (rig.node.path("/srv/state"), rig.node.path("/srv/run"));
    rig.move_runtime_dir(&runtime);
    let good = format!("[paths]\nstate-dir = {state:?}\nruntime-dir = {runtime:?}");
    fs::write(rig.config_file(), &good).unwrap();
    let mut daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);

    for bad in [
        good.replace("-dir", "_dir"),
        good.replace('"', ""),
        good.replace("/srv/", "/elsewhere/") + "\noops",
    ] {
        fs::write(rig.config_file(), bad).unwrap();
        rig.ctl(&["status"]).exits(1).says("fan");
        drop(daemon);
        rig.ctl(&["hook", "nhc"]).exits(1).says("fan");
        daemon = rig.start();
        rig.ctl(&["status"]).exits(1).says("fan");
    }
}

#[test]
fn the_client_and_the_hooks_reach_a_running_daemon_with_or_without_the_copy() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.configure(TYPO);
    let reach = || {
        for verb in [
            "status",
            "events",
            "jobs",
            "inventory",
            "metrics",
            "holders",
        ] {
            rig.ctl(&[verb]).exits(0).says(CAUSE);
        }
        rig.ctl(&["diag", "memory"])
            .exits(0)
            .says("through the daemon");
        rig.ctl(&["drain", "--reason", "fan"]).exits(0);
        rig.ctl(&["hook", "nhc"]).exits(1).says("fan");
        rig.ctl(&["resume"]).exits(0);
        rig.ctl(&["hook", "nagios"]).exits(0);
    };
    reach();
    fs::remove_file(copy_of(&rig)).unwrap();
    reach();
}

#[test]
fn with_no_daemon_a_hook_goes_by_the_copy_and_the_client_names_the_mistake() {
    let rig = Rig::new(2);
    rig.configure("scheduler.check-timeout = '2m'");
    drop(rig.start());
    rig.configure(TYPO);
    for verb in ["status", "check", "diag", "resume"] {
        rig.ctl(&[verb]).exits(2).says(CAUSE);
    }
    rig.ctl(&["hook", "nagios"]).exits(3).says(CAUSE);
    rig.node.drop_off_bus(1).unwrap();
    rig.ctl(&["hook", "nagios"]).exits(2);
}

#[test]
fn another_file_that_is_bad_gets_neither_the_nodes_copy_nor_its_daemon() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let own = rig.node.path("/own.toml");
    fs::write(&own, TYPO).unwrap();
    let own = own.to_str().unwrap();
    rig.ctl(&["drain", "--reason", "fan", "--config", own])
        .exits(2);
    Run::of(rig.command("daemon").args(["--config", own])).exits(2);
    assert_eq!(rig.status().verdict, Verdict::Healthy);
}

#[test]
fn the_copy_of_a_private_config_is_private() {
    let rig = Rig::new(1);
    for mode in [0o644, 0o600] {
        fs::set_permissions(rig.config_file(), Permissions::from_mode(mode)).unwrap();
        drop(rig.start());
        assert_eq!(fs::metadata(copy_of(&rig)).unwrap().mode() & 0o777, mode);
    }
}
