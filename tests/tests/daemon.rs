//! The daemon's life: start, signals, systemd, and what outlives it.

mod rig;

use std::{
    fs,
    os::unix::{fs::PermissionsExt, net::UnixDatagram},
    time::Duration,
};

use gpunode_core::{
    catalogue::Test,
    finding::Outcome,
    report::{DrainedBy, Report, Verdict},
};
use gpunode_sim::stage::eventually;
use gpunoded::platform::Platform;
use rig::{Rig, Run};
use rustix::process::Signal;

fn snapshot(rig: &Rig) -> serde_json::Result<Report> {
    serde_json::from_slice(&fs::read(rig.paths.snapshot()).unwrap_or_default())
}

#[test]
fn the_boot_test_runs_once_per_boot_on_every_gpu() {
    let rig = Rig::with_default_jobs(2);
    let daemon = rig.start();
    let report = rig.wait_for_verdict(Verdict::Healthy);
    for test in [Test::GemmFp64, Test::Toolchain] {
        let passes = report
            .tests
            .iter()
            .filter(|result| result.name == test && result.outcome == Outcome::Pass);
        assert_eq!(passes.count(), 2, "{test}");
    }
    rig.ctl(&["status"])
        .exits(0)
        .says("simulated-node  HEALTHY");

    daemon.end(Signal::KILL).unwrap();
    let _daemon = rig.start();
    assert_eq!(rig.status().tests, report.tests);
    assert_eq!(rig.daemon_log().matches("boot started").count(), 1);
}

#[test]
fn a_node_whose_scheduler_already_runs_gets_no_boot_test() {
    let rig = Rig::with_default_jobs(1);
    rig.node.start_process("slurmd", &[]).unwrap();
    let _daemon = rig.start();
    assert_eq!(rig.wait_for_verdict(Verdict::Healthy).tests, []);
}

#[test]
fn status_without_a_daemon_says_so() {
    let rig = Rig::new(1);
    rig.ctl(&["status"])
        .exits(3)
        .says("gpunoded is not running");
    assert_eq!(
        rig.ctl(&["status", "--json"]).exits(3).report().verdict,
        Verdict::Unknown
    );
    rig.ctl(&["drain", "--reason", "fan"])
        .exits(3)
        .says("gpunoded is not running");
}

#[test]
fn a_drain_outlives_kill_and_reboot_until_it_is_resumed() {
    let rig = Rig::new(1);
    let daemon = rig.start();
    let reason = "fan \"B\"; DROP TABLE state; $(reboot) é";
    rig.ctl(&["drain", "--reason", reason]).exits(0);
    let drain = rig.status().operator_drain.unwrap();
    assert_eq!(drain.reason, reason);
    rig.ctl(&["drain", "--reason", "again"])
        .exits(0)
        .says("already drained");

    daemon.end(Signal::KILL).unwrap();
    rig.node.reboot().unwrap();
    fs::remove_dir_all(&rig.paths.runtime_dir).unwrap();
    let _daemon = rig.start();
    assert_eq!(rig.status().operator_drain.as_ref(), Some(&drain));
    rig.ctl(&["status"])
        .exits(1)
        .says(&format!("drained by {} at", drain.by));
    assert!(
        fs::read_to_string(rig.paths.standing_drain())
            .unwrap()
            .starts_with(reason)
    );

    rig.ctl(&["resume"]).exits(0).says("HEALTHY");
    assert!(!rig.paths.standing_drain().exists());
}

#[test]
fn resume_names_the_fault_that_still_stands() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    rig.node
        .log_xid(0, 79, "GPU has fallen off the bus.")
        .unwrap();
    rig.wait_for("the fault", |report| {
        report.drained_by.contains(&DrainedBy::Fault)
    });
    rig.ctl(&["resume"]).exits(1).says("xid79-0000:19:00");
    rig.ctl(&["clear", "xid79"])
        .exits(1)
        .says("these stand: xid79-0000:19:00");
    rig.ctl(&["clear", "xid79-0000:19:00"])
        .exits(0)
        .says("jobs return once standard has passed");
    rig.wait_for_verdict(Verdict::Healthy);
}

#[test]
fn a_second_instance_refuses_to_start_and_leaves_the_first_alone() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    Run::of(&mut rig.command("daemon"))
        .exits(1)
        .says("another gpunoded is already running");
    rig.ctl(&["status"]).exits(0);
}

#[test]
fn the_snapshot_is_the_report_and_expires_when_the_daemon_stops() {
    let rig = Rig::new(1);
    let daemon = rig.start();
    let live = snapshot(&rig).unwrap();
    assert_eq!(
        (live.verdict, &live.boot_id),
        (Verdict::Healthy, &rig.node.boot_id().ok())
    );
    assert!(live.expires > live.generated);
    assert_eq!(
        fs::metadata(rig.paths.snapshot())
            .unwrap()
            .permissions()
            .mode()
            & 0o777,
        0o644
    );

    assert!(daemon.end(Signal::TERM).unwrap().success());
    let left = snapshot(&rig).unwrap();
    assert_eq!(left.expires, left.generated);
}

#[test]
fn a_reload_takes_a_good_config_and_keeps_the_old_one_over_a_bad_file() {
    let rig = Rig::new(2);
    let daemon = rig.start();
    rig.configure("node.expected-gpus = 3");
    daemon.signal(Signal::HUP).unwrap();
    rig.wait_for_verdict(Verdict::Drained);

    rig.configure("node.expected-gpus = 2\nnode.observe-onyl = true");
    daemon.signal(Signal::HUP).unwrap();
    let report = rig.wait_for("the warning", |report| {
        report
            .checks
            .iter()
            .any(|check| check.detail.contains("50-test.toml:2"))
    });
    assert_eq!(report.verdict, Verdict::Drained);

    rig.configure("node.expected-gpus = 2");
    daemon.signal(Signal::HUP).unwrap();
    rig.wait_for_verdict(Verdict::Healthy);
}

#[test]
fn systemd_hears_of_the_verdict_then_readiness_the_watchdog_and_the_stop() {
    let rig = Rig::with_default_jobs(1);
    let address = rig.node.path("/notify");
    let socket = UnixDatagram::bind(&address).unwrap();
    socket
        .set_read_timeout(Some(Duration::from_secs(120)))
        .unwrap();
    let hear = |wanted: &str| {
        let mut message = [0; 1024];
        loop {
            let length = socket.recv(&mut message).unwrap();
            if message[..length].starts_with(wanted.as_bytes()) {
                break;
            }
        }
    };
    let mut command = rig.command("daemon");
    command
        .env("NOTIFY_SOCKET", &address)
        .env("WATCHDOG_USEC", "1000000");
    let daemon = rig.spawn(command).unwrap();

    for message in [
        "STATUS=drained: boot test pending",
        "STATUS=healthy",
        "READY=1",
        "WATCHDOG=1",
        "WATCHDOG=1",
    ] {
        hear(message);
    }
    daemon.signal(Signal::TERM).unwrap();
    hear("STOPPING=1");
}

#[test]
fn on_change_gets_the_reason_as_text_and_is_ended_at_its_limit() {
    let rig = Rig::new(1);
    let seen = rig.node.path("/seen");
    let script = format!(
        "echo \"$GPUNODE_VERDICT $GPUNODE_REASON\" >> {}; [ $GPUNODE_VERDICT != drained ] || sleep 600",
        seen.display()
    );
    rig.configure(&format!(
        "[node]\non-change = '{script}'\non-change-timeout = '3s'"
    ));
    let _daemon = rig.start();
    let has_seen = |text: &str| {
        eventually(|| {
            fs::read_to_string(&seen)
                .ok()
                .filter(|lines| lines.contains(text))
        })
        .is_some()
    };

    rig.ctl(&["drain", "--reason", "$(exit) `id`"]).exits(0);
    assert!(has_seen("drained $(exit) `id`"));
    rig.wait_for_log("on-change: ended after its limit of 3s");
}

#[test]
fn the_demo_tells_its_whole_story() {
    let run = Run::of(&mut std::process::Command::new(env!(
        "CARGO_BIN_EXE_gpunode-sim"
    )))
    .exits(0)
    .says("SIMULATED NODE");
    let verdicts: Vec<&str> = run
        .stdout
        .lines()
        .filter_map(|line| line.strip_prefix("simulated-node  ")?.split(' ').next())
        .collect();
    assert_eq!(verdicts, ["HEALTHY", "DRAINED", "HEALTHY"]);
}

#[test]
fn a_host_name_cannot_drive_the_terminal() {
    let rig = Rig::new(1);
    let name_host =
        |name: &[u8]| std::fs::write(rig.node.path("/proc/sys/kernel/hostname"), name).unwrap();
    name_host("nœud-1.example.org\n".as_bytes());
    assert_eq!(rig.ctl(&["check", "--json"]).report().node, "nœud-1");

    name_host(b"gn1\x1b[31m\xc2\x9b\xff\n");
    let is_harmless = |run: rig::Run| !run.says("gn1").stdout.contains(['\x1b', '\u{9b}']);
    assert!(is_harmless(rig.ctl(&["status"])) && is_harmless(rig.ctl(&["check"])));
    let mut diag = rig.command("ctl");
    diag.args(["diag", "--gpu", "0"])
        .env("SLURMD_NODENAME", "gn1\x1b[31m");
    assert!(is_harmless(rig::Run::of(&mut diag)));
    let _daemon = rig.start();
    assert!(is_harmless(rig.ctl(&["status"])));
}
