//! One cause is one fault, with its consequences under it; two causes stay two.

#![allow(clippy::unwrap_used)]

mod rig;

use gpunode_core::report::{Report, Verdict};
use gpunode_sim::{
    cpu_device::{DeviceFault, Unit},
    node::SimNode,
};
use rig::Rig;

const BRISK: &str = "monitor = { interval = '200ms', settle-time = '1s' }\n";
const ASKS_FOR_A_REBOOT: &str =
    "GPU recovery action changed from 0x0 (None) to 0x2 (Node Reboot Required)";

fn id(name: &str, gpu: usize) -> String {
    format!("{name}-{}", SimNode::pci(gpu).slot())
}

fn causes(report: &Report) -> Vec<&str> {
    Vec::from_iter(report.faults.iter().map(|fault| &*fault.id))
}

#[track_caller]
fn wait_for_all(rig: &Rig, ids: &[String]) -> Report {
    rig.wait_for(&ids.join(" "), |report| {
        let listed = Vec::from_iter(report.faults.iter().flat_map(|fault| fault.ids()));
        ids.iter().all(|id| listed.contains(&id))
    })
}

#[test]
fn a_gpu_that_falls_off_the_bus_is_one_fault_with_one_remedy() {
    let rig = Rig::new(3);
    rig.configure(BRISK);
    let daemon = rig.start();
    rig.node.drop_off_bus(1).unwrap();
    wait_for_all(&rig, &[id("gpu", 1)]);
    rig.node.log_xid(0, 154, ASKS_FOR_A_REBOOT).unwrap();
    rig.node
        .log_xid(1, 79, "GPU has fallen off the bus.")
        .unwrap();
    let all = [
        id("xid79", 1),
        id("xid154", 0),
        id("gpu", 1),
        "gpu-count".into(),
    ];
    let report = wait_for_all(&rig, &all);
    assert_eq!(causes(&report), [&all[0]]);
    assert_eq!(
        report.reason,
        format!("xid79 {} reboot", SimNode::pci(1).slot())
    );
    rig.ctl(&["status"]).says(&format!(
        "also:   {}: the card has fallen off the bus",
        all[2]
    ));

    drop(daemon);
    rig.node.reboot().unwrap();
    rig.node.pull_card(1).unwrap();
    let _daemon = rig.start();
    let report = rig.wait_for("the advice for a card that stays away", |report| {
        report.faults[0]
            .action
            .contains("reseat it, and then replace")
    });
    assert_eq!(causes(&report), [&all[0]]);
}

#[test]
fn clearing_a_cause_clears_its_consequences_but_for_those_that_still_show() {
    let rig = Rig::new(2);
    let _daemon = rig.start();
    rig.node.drop_off_bus(1).unwrap();
    rig.node
        .log_xid(1, 79, "GPU has fallen off the bus.")
        .unwrap();
    rig.node.log_xid(0, 154, ASKS_FOR_A_REBOOT).unwrap();
    wait_for_all(&rig, &[id("xid154", 0), id("gpu", 1)]);
    rig.ctl(&["clear", &id("xid79", 1)]).exits(0);
    let report = rig.status();
    assert_eq!(
        Vec::from_iter(report.faults[0].ids()),
        [&id("gpu", 1), "gpu-count"]
    );
    assert_eq!(report.faults.len(), 1);
}

#[test]
fn a_consequence_that_needs_a_reboot_gives_its_remedy_to_the_cause() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    for (reading, value) in [
        ("ecc-uncorrected", 1),
        ("remap-pending", 1),
        ("recovery-action", 2),
    ] {
        rig.node.set_reading(0, reading, value).unwrap();
    }
    rig.node.log_xid(0, 48, "DBE").unwrap();
    let names = [
        "xid48",
        "ecc-uncorrected",
        "remap-pending",
        "recovery-action",
    ];
    let report = wait_for_all(&rig, &names.map(|name| id(name, 0)));
    assert_eq!(
        report.reason,
        format!("xid48 {} reboot", SimNode::pci(0).slot())
    );
}

#[test]
fn other_cards_faults_settings_and_what_waits_for_an_operator_stay_apart() {
    let rig = Rig::new(3);
    rig.configure("monitor.expect-compute-mode = 'default'");
    let _daemon = rig.start();
    let unit = Unit("fp32");
    rig.node
        .plant(0, DeviceFault::BadSm { sm: 1, unit })
        .unwrap();
    rig.ctl(&["diag", "sm", "--gpu", "0"]).exits(1);
    rig.node.set_reading(0, "remap-failed", 1).unwrap();
    rig.node.set_reading(0, "compute-mode", 3).unwrap();
    for (gpu, code) in [(0, 79), (1, 119), (2, 48)] {
        rig.node.log_xid(gpu, code, "broken").unwrap();
    }
    let all = [
        ("sm", 0),
        ("remap-failed", 0),
        ("compute-mode", 0),
        ("xid79", 0),
        ("xid119", 1),
        ("xid48", 2),
    ];
    let report = wait_for_all(&rig, &all.map(|(name, gpu)| id(name, gpu)));
    assert_eq!(report.faults.len(), all.len());
}

/// A node on which CUDA gives `code` from its boot on.
fn without_cuda(rig: &Rig, code: u32) {
    rig.drop_in("20-boot", "jobs.boot.enabled = true").unwrap();
    rig.configure(BRISK);
    rig.node.fail_cuda(code).unwrap();
    for gpu in 0..rig.node.gpu_count() {
        rig.node.plant(gpu, DeviceFault::NoContext(code)).unwrap();
    }
}

#[track_caller]
fn returns_once_mended(rig: &Rig) {
    for gpu in 0..rig.node.gpu_count() {
        rig.node.mend_device(gpu).unwrap();
    }
    rig.node.mend_driver().unwrap();
    rig.wait_for("a tested node", |report| {
        report.verdict == Verdict::Healthy && report.owed.is_empty()
    });
}

#[test]
fn a_stopped_fabric_manager_is_one_fault_whether_or_not_the_switches_are_on_the_bus() {
    for switches_are_hidden in [false, true] {
        let rig = Rig::new(2);
        let manager = rig.node.add_fabric().unwrap();
        rig.node.end_process(manager).unwrap();
        if switches_are_hidden {
            rig.node
                .remove("/sys/bus/pci/drivers/nvidia-nvswitch")
                .unwrap();
        }
        let set_state =
            |state| (0..2).try_for_each(|gpu| rig.node.set_reading(gpu, "fabric-state", state));
        set_state(2).unwrap();
        without_cuda(&rig, 802);
        let _daemon = rig.start();
        let all = [
            "fabric-manager".into(),
            "cuda".into(),
            id("fabric", 0),
            id("fabric", 1),
        ];
        let report = wait_for_all(&rig, &all);
        assert_eq!(
            (&*report.reason, report.tests.len()),
            ("fabric-manager config", 0)
        );
        assert!(
            report.faults[0]
                .action
                .contains("restart nvidia-fabricmanager")
        );

        rig.node.start_process("nv-fabricmanager", &[]).unwrap();
        set_state(3).unwrap();
        returns_once_mended(&rig);
    }
}

#[test]
fn whatever_stops_cuda_is_one_fault_even_after_a_diag() {
    for (code, reason) in [
        (34, "cuda config"),
        (803, "cuda config"),
        (999, "cuda reboot"),
    ] {
        let rig = Rig::new(2);
        without_cuda(&rig, code);
        let _daemon = rig.start();
        wait_for_all(&rig, &["cuda".into()]);
        rig.ctl(&["diag", "standard"]);
        assert_eq!(rig.status().reason, reason, "{code}");
        returns_once_mended(&rig);
    }
}

#[test]
fn a_call_for_a_reboot_does_not_go_under_a_fault_that_asks_for_none() {
    let rig = Rig::new(2);
    let _daemon = rig.start();
    rig.node.log_xid(0, 54, "no power").unwrap();
    rig.node.log_xid(1, 154, ASKS_FOR_A_REBOOT).unwrap();
    let all = [id("xid54", 0), id("xid154", 1)];
    assert_eq!(causes(&wait_for_all(&rig, &all)), all);
}

#[test]
fn the_gpu_that_lost_the_most_links_is_the_cause_of_its_peers_losses() {
    let rig = Rig::new(3);
    rig.configure(BRISK);
    for gpu in 0..3 {
        rig.node.set_reading(gpu, "nvlinks-active", 12).unwrap();
    }
    let daemon = rig.start();
    drop(daemon);
    for (gpu, links) in [(0, 6), (1, 6), (2, 0)] {
        rig.node.set_reading(gpu, "nvlinks-active", links).unwrap();
    }
    let _daemon = rig.start();
    let all = [0, 1, 2].map(|gpu| id("nvlink", gpu));
    assert_eq!(causes(&wait_for_all(&rig, &all)), [&all[2]]);
}

#[test]
fn a_driver_that_refuses_work_on_every_gpu_is_one_fault() {
    let rig = Rig::new(3);
    for gpu in 0..3 {
        rig.node.plant(gpu, DeviceFault::NoContext(46)).unwrap();
    }
    let report = rig.ctl(&["diag", "--json"]).exits(1).report();
    assert_eq!(
        (report.faults.len(), report.faults[0].consequences.len()),
        (1, 2)
    );
}
