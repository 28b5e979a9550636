//! The daemon and the kernel log of the simulated node.
#![allow(clippy::unwrap_used)]

mod rig;

use std::{fs, io::Write};

use gpunode_core::report::{Report, Verdict};
use gpunode_sim::node::SimNode;
use gpunoded::platform::Platform;
use rig::Rig;
use rustix::process::Signal;

fn append(rig: &Rig, lines: &str) {
    let log = fs::File::options()
        .append(true)
        .open(rig.node.path("/dev/kmsg"));
    log.unwrap().write_all(lines.as_bytes()).unwrap();
}

fn wait_for_fault(rig: &Rig, text: &str) -> Report {
    rig.wait_for(text, |report| {
        report
            .faults
            .iter()
            .any(|fault| fault.summary.contains(text))
    })
}

#[test]
fn user_errors_harmless_records_and_forgeries_drain_nothing() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let slot = SimNode::pci(0).slot();
    append(
        &rig,
        &format!("12,0,5,-;NVRM: Xid (PCI:{slot}): 79, GPU has fallen off the bus.\n"),
    );
    for (code, text) in [
        (31, "pid=7, name=solver, Ch 00000008"),
        (69, "pid=7, name=solver, Class Error"),
        (
            145,
            "pid=7, name=a, Fatal \\x0a, RLW_RX Nonfatal XC0 i0 Link 02",
        ),
        (
            94,
            "pid=7, name=D-RST: Yes, Contained: SM (0x1). RST: No, D-RST: No",
        ),
    ] {
        rig.node.log_xid(0, code, text).unwrap();
    }
    let report = rig.wait_for("the last record", |report| {
        report.checks.iter().any(|check| check.name == "xid94")
    });
    assert_eq!(
        (report.verdict, report.faults.len()),
        (Verdict::Degraded, 0)
    );
    rig.ctl(&["events"])
        .says("Xid 31 in program \"solver\" (pid 7)");
}

#[test]
fn a_restart_neither_loses_nor_repeats_a_record() {
    let rig = Rig::new(1);
    let daemon = rig.start();
    rig.node.log_xid(0, 48, "DBE").unwrap();
    wait_for_fault(&rig, "Xid 48");
    drop(daemon);
    rig.node.log_xid(0, 45, "Ch 00000001").unwrap();
    let _daemon = rig.start();
    let report = wait_for_fault(&rig, "Xid 48: uncorrectable memory error; then Xid 45");
    assert!(!report.faults[0].summary.contains(" x2"));
}

#[test]
fn a_storm_is_one_fault_with_a_count() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let slot = SimNode::pci(0).slot();
    let line = |n| {
        format!(
            "4,{n},{n},-;NVRM: Xid (PCI:{slot}): 95, pid={}, Uncontained: LTC\n",
            n % 29
        )
    };
    append(&rig, &(0..50_000).map(line).collect::<String>());
    assert_eq!(wait_for_fault(&rig, "x50000").faults.len(), 1);
    assert!(rig.events().len() < 30);
}

#[test]
fn a_gpu_lost_at_driver_load_drains_without_an_xid() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let message = format!(
        "NVRM: The NVIDIA GPU {}\\x0aNVRM: (PCI ID: 10de:2330) installed in this system has\\x0aNVRM: fallen off the bus and is not responding to commands.",
        SimNode::pci(0)
    );
    rig.node.log_kernel(&message).unwrap();
    assert_eq!(
        wait_for_fault(&rig, "fell off the bus").verdict,
        Verdict::Drained
    );
}

#[test]
fn a_fatal_bus_error_counts_only_against_the_gpus_below_its_port() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let below = "/sys/devices/pci0000:e0/0000:e0:01.1/0000:e1:00.0";
    rig.node
        .write(&format!("{below}/vendor"), "0x10de\n")
        .unwrap();
    rig.node
        .write(&format!("{below}/class"), "0x030200\n")
        .unwrap();
    let link = rig.node.path("/sys/bus/pci/devices/0000:e1:00.0");
    std::os::unix::fs::symlink(rig.node.path(below), link).unwrap();
    for port in ["0000:e0:01.2", "0000:e0:01.1"] {
        let message = format!(
            "pcieport {port}: PCIe Bus Error: severity=Uncorrected (Fatal), type=Transaction Layer"
        );
        rig.node.log_kernel(&message).unwrap();
    }
    let report = wait_for_fault(&rig, "PCIe AER at 0000:e0:01.1: fatal bus error");
    assert!(
        report
            .faults
            .iter()
            .all(|fault| !fault.summary.contains("01.2"))
    );
}

#[test]
fn a_gap_and_an_unreadable_log_are_reported() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let says = |text| {
        rig.wait_for(text, |report| {
            report
                .checks
                .iter()
                .any(|check| check.detail.contains(text))
        })
    };
    append(&rig, "6,0,1,-;first\n6,41,2,-;later\n");
    assert_eq!(says("up to 40 records").verdict, Verdict::Degraded);
    rig.node.remove("/dev/kmsg").unwrap();
    assert_eq!(says("cannot read /dev/kmsg").verdict, Verdict::Unknown);
    rig.node.write("/dev/kmsg", "").unwrap();
    rig.wait_for_verdict(Verdict::Degraded);
}

#[test]
fn records_of_several_messages_and_storms_reach_the_daemon() {
    let rig = Rig::new(3);
    let _daemon = rig.start();
    let log = |message: &str| rig.node.log_kernel(message).unwrap();
    log("NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:");
    log(&format!("NVRM: BAR1 is 0M @ 0x0 (PCI:{})", SimNode::pci(0)));
    wait_for_fault(&rig, "no address space");
    let device = format!("  device_id: {}", SimNode::pci(1));
    for field in [
        "event severity: fatal",
        &device,
        "  vendor_id: 0x10de, device_id: 0x2330",
    ] {
        log(&format!("{{2}}[Hardware Error]: {field}"));
    }
    wait_for_fault(&rig, "fatal bus error");
    for link in 0..54 {
        let text = format!("RLW_SRC_TRACK Nonfatal XC0 i0 Link {:02}", link % 18);
        rig.node.log_xid(2, 145, &text).unwrap();
    }
    rig.wait_for("a warning of the storm", |report| {
        (report.checks.iter()).any(|check| check.detail.contains("25 times or more"))
    });
    rig.ctl(&["events"])
        .says("is owed for a doubt from the kernel log");
}

#[test]
fn a_sites_own_message_counts_from_a_reload_until_it_leaves_the_config() {
    let rig = Rig::new(1);
    let daemon = rig.start();
    rig.configure(
        "[kernel-log.messages.nic-1]
         text = 'mlx5_core *health compromised'
         response = 'drain'
         meaning = 'an adapter has failed'
         action = 'call the network team'",
    );
    daemon.signal(Signal::HUP).unwrap();
    rig.wait_for_log("reloaded");
    let message = "mlx5_core 0000:a1:00.0: device's health compromised";
    rig.node.log_kernel(message).unwrap();
    let report = wait_for_fault(&rig, "nic-1: an adapter has failed");
    assert_eq!(
        (&*report.reason, &*report.faults[0].action),
        ("log-nic-1 inspect", "call the network team")
    );
    rig.ctl(&["explain", "nic-1"])
        .exits(0)
        .says("an adapter has failed");
    rig.configure("");
    daemon.signal(Signal::HUP).unwrap();
    rig.wait_for_verdict(Verdict::Healthy);
}
