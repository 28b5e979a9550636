//! The host's CPUs, memory, drives and mounts, on the simulated node.

#![allow(clippy::unwrap_used)]

mod findings;
mod rig;

use findings::{Findings, OnGpu::Node};
use gpunode_core::{
    finding::{Blame, Outcome::*},
    host::Space,
    report::Verdict::{Degraded, Drained, Healthy},
};
use gpunode_sim::stage::eventually;
use gpunoded::platform::Platform;
use rig::Rig;
use rustix::process::Signal;

const FAST: &str = "[monitor]\ninterval = '100ms'\nconfirmations = 2\n";
const MOUNTS: &str = "host.mounts = ['/home', '/scratch/']";
const BOTH: [(&str, &str); 2] = [("/home", "rw"), ("/scratch", "rw,relatime")];

fn host(config: &str) -> Rig {
    let rig = Rig::new(1);
    rig.drop_in("20-fast", FAST).unwrap();
    rig.configure(config);
    rig.node.fit_host_parts().unwrap();
    rig.node.set_mounts(&BOTH).unwrap();
    rig
}

#[test]
fn missing_cpus_and_memory_drain_if_expected_and_otherwise_warn_until_accepted() {
    let rig = host("[host]\nexpected-cpus = 4\nexpected-memory-gib = 2048");
    let daemon = rig.start();
    rig.wait_for_verdict(Healthy);
    let sound = rig.ctl(&["status", "--json"]).stdout;
    rig.node
        .write("/sys/devices/system/cpu/online", "0,2-3\n")
        .unwrap();
    rig.node.set_memory_gib(1889).unwrap();
    let report = rig.wait_for("two faults", |report| report.faults.len() == 2);
    report.shows("cpu-count", Node, Fail, "3 CPUs online, of the 4 expected");
    report.shows(
        "host-memory",
        Node,
        Fail,
        "1889 GiB, of the 2048 GiB expected",
    );

    let small = rig.ctl(&["status", "--json"]).stdout;
    let named = |report: &str, name| report.replace("simulated-node", name);
    let fleet = named(&sound, "gn1") + &named(&sound, "gn2") + &named(&small, "gn3");
    rig.node.write("/fleet.jsonl", fleet).unwrap();
    rig.ctl(&["compare", rig.node.path("/fleet.jsonl").to_str().unwrap()])
        .says("CPUs 3; the usual is 4")
        .says("memory 1889 GiB; the usual is 2015 GiB");

    rig.configure("");
    daemon.signal(Signal::HUP).unwrap();
    let report = rig.wait_for_verdict(Degraded);
    assert!(report.faults.is_empty());
    rig.wait_for_check("cpu-count", Node, Warn).shows(
        "host-memory",
        Node,
        Warn,
        "of the 2015 GiB that the node has had",
    );
    rig.ctl(&["inventory", "accept"]).exits(0);
    rig.wait_for_verdict(Healthy);
}

#[test]
fn heat_a_worn_drive_and_machine_checks_warn_and_an_uncorrectable_error_drains() {
    let rig = host("");
    let _daemon = rig.start();
    rig.wait_for_check("nvme", Node, Pass);
    for cpu in [2, 3] {
        let count =
            format!("/sys/devices/system/cpu/cpu{cpu}/thermal_throttle/package_throttle_count");
        rig.node.write(&count, 40).unwrap();
    }
    rig.node.set_drive_warning(0b101).unwrap();
    rig.node.set_memory_errors(25, 0).unwrap();
    let check = "mce: [Hardware Error]: Machine check events logged";
    (0..10).for_each(|_| rig.node.log_kernel(check).unwrap());
    let report = rig.wait_for("four warnings", |report| report.concerns().count() == 4);
    assert_eq!(report.verdict, Degraded);
    report.shows("cpu-throttling", Node, Warn, "throttled 40 times");
    report.shows(
        "nvme",
        Node,
        Warn,
        "nvme0 (serial S6CKNT0W) is low on spare blocks and is no longer reliable",
    );
    report.shows(
        "host-memory-errors",
        Node,
        Warn,
        "25 corrected errors within a day",
    );
    report.shows("mce", Node, Warn, "10 times or more");
    rig.ctl(&["metrics"])
        .says(r#"gpunode_nvme_critical_warning{drive="nvme0"} 5"#);

    rig.node.set_memory_errors(25, 1).unwrap();
    rig.wait_for_verdict(Drained);
    let report = rig.wait_for_check("host-memory-errors", Node, Warn);
    assert_eq!(report.reason, "host-memory-errors inspect");
    assert!(
        report.faults[0]
            .summary
            .ends_with("the worst in CPU0_DIMM_A1")
    );
    rig.ctl(&["clear", "host-memory-errors"]).exits(0);
    rig.wait_for_verdict(Degraded);
}

#[test]
fn an_absent_or_read_only_mount_drains_until_it_is_back_however_often() {
    let rig = host(MOUNTS);
    // What the service's sandbox shows.
    rig.node
        .write("/proc/mounts", "nas:/home /home nfs4 ro 0 0\n")
        .unwrap();
    let daemon = rig.start();
    rig.wait_for_verdict(Healthy);
    let absent = (&BOTH[..1], "/scratch/ is not mounted");
    let read_only = (&[("/home", "ro"), BOTH[1]][..], "/home is read-only");
    for (table, detail) in [absent, read_only, absent, read_only] {
        rig.node.set_mounts(table).unwrap();
        let report = rig.wait_for_verdict(Drained);
        report.shows("mounts", Node, Fail, detail);
        assert_eq!(
            (&*report.reason, report.faults[0].blame),
            ("mounts inspect", Blame::Configuration)
        );
        rig.node.set_mounts(&BOTH).unwrap();
        assert!(rig.wait_for_verdict(Healthy).owed.is_empty());
    }
    rig.node.set_mounts(&[]).unwrap();
    rig.wait_for_verdict(Drained);
    rig.configure("");
    daemon.signal(Signal::HUP).unwrap();
    rig.wait_for_verdict(Healthy);
}

#[test]
fn a_mount_with_no_bytes_or_no_inodes_left_warns() {
    let rig = host(MOUNTS);
    let space = |free_bytes, free_inodes| Space {
        size_bytes: 100 << 30,
        free_bytes,
        inodes: 1000,
        free_inodes,
    };
    rig.node.set_space("/home", space(40 << 20, 500)).unwrap();
    rig.node.set_space("/scratch", space(2 << 30, 0)).unwrap();
    let _daemon = rig.start();
    let detail =
        "/home is full, with 40 MiB of 100 GiB free; /scratch/ is full, with 0 of 1000 inodes free";
    let report = rig.wait_for("both mounts", |report| {
        (report.concerns()).any(|concern| concern.detail.starts_with(detail))
    });
    assert_eq!(report.verdict, Degraded);
}

#[test]
fn a_stuck_mount_warns_holds_up_no_other_check_and_is_asked_only_once() {
    let rig = host(MOUNTS);
    rig.node.set_stuck("/scratch", true).unwrap();
    let daemon = rig.start();
    eventually(|| (rig.node.waiting_for("/scratch") > 0).then_some(())).unwrap();
    rig.wait_for("the stuck mount", |report| {
        (report.concerns()).any(|concern| concern.detail.starts_with("/scratch/ has not answered"))
    });

    rig.node.set_reading(0, "temperature", 97).unwrap();
    rig.node.set_mounts(&BOTH[1..]).unwrap();
    rig.wait_for("another check, and another mount", |report| {
        report.verdict == Drained
            && report
                .concerns()
                .any(|concern| concern.name == "temperature")
    });
    rig.node.set_mounts(&BOTH).unwrap();
    rig.check(0)
        .shows("mounts", Node, Warn, "/scratch/ has not answered");
    assert_eq!(rig.node.waiting_for("/scratch"), 1);

    rig.node.set_stuck("/scratch", false).unwrap();
    rig.wait_for_check("mounts", Node, Pass);
    rig.node.set_stuck("/home", true).unwrap();
    eventually(|| (rig.node.waiting_for("/home") > 0).then_some(())).unwrap();
    assert!(daemon.end(Signal::TERM).unwrap().success());
}

#[test]
fn a_broken_automount_stays_drained_while_it_is_silent_and_across_a_restart() {
    let rig = host("host.mounts = ['/home']");
    let table = "systemd-1 /home autofs rw 0 0\n";
    rig.node.write("/proc/1/mounts", table).unwrap();
    rig.node.write("/home/.space", "an error").unwrap();
    let daemon = rig.start();
    rig.wait_for_verdict(Drained);

    rig.node.set_stuck("/home", true).unwrap();
    eventually(|| (rig.node.waiting_for("/home") > 0).then_some(())).unwrap();
    // It waits for as long as a mount takes to count as stuck.
    rig.ctl(&["check"]).says("/home has not answered");
    rig.node.set_reading(0, "temperature", 97).unwrap();
    rig.wait_for("a later poll", |report| {
        (report.checks.iter()).any(|check| check.name == "temperature" && check.outcome != Pass)
    })
    .shows("mounts", Node, Fail, "/home is not mounted");
    rig.node.set_reading(0, "temperature", 40).unwrap();

    assert!(daemon.end(Signal::TERM).unwrap().success());
    let _daemon = rig.start();
    let report = rig.wait_for_check("mounts", Node, Unknown);
    assert!(report.reason.contains("mounts"), "{}", report.reason);

    rig.node.remove("/home/.space").unwrap();
    rig.node.set_stuck("/home", false).unwrap();
    rig.wait_for("the mount", |report| !report.reason.contains("mounts"));
}

#[test]
fn settings_that_would_drain_every_node_are_refused_with_their_cause() {
    let rig = Rig::new(0);
    for (config, cause) in [
        ("host.mounts = ['scratch']", "absolute path"),
        ("host.mounts = ['/home, /scratch']", "several paths"),
        ("host.mounts = ['/data*']", "a pattern"),
        ("host.mounts = ['/home ']", "stray space"),
        ("host.mounts = ['/home', '/home/']", "listed twice"),
        ("host.expected-cpus = 0", "at least 1"),
        ("network.expected-ports = 0", "at least 1"),
        ("network.ignore = ['mlx5_8:1']", "none of an adapter"),
    ] {
        rig.configure(config);
        rig.ctl(&["config", "check"])
            .exits(2)
            .says(cause)
            .says("50-test.toml");
    }
}
