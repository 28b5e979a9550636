//! NVLink, the fabric and power limits: what differs between equal GPUs, and what may.

#![allow(clippy::unwrap_used)]

mod findings;
mod rig;

use findings::{
    Findings,
    OnGpu::{Gpu, Node},
};
use gpunode_core::{
    finding::Outcome::{self, Fail, Pass, Skipped, Warn},
    report::Verdict,
};
use gpunode_sim::{cpu_device::DeviceFault, node::SimNode};
use rig::Rig;

fn set_each(rig: &Rig, reading: &str, values: &[&str]) {
    for (gpu, value) in values.iter().enumerate() {
        rig.node.set_reading(gpu, reading, value).unwrap();
    }
}

fn on_switches(gpus: usize) -> Rig {
    let rig = Rig::new(gpus);
    rig.configure("monitor.settle-time = '0s'");
    rig.node.add_fabric().unwrap();
    rig
}

#[test]
fn a_gpu_with_fewer_links_than_its_equals_warns_where_all_are_wired_alike() {
    const NOT_SUPPORTED: &str = "error 3";
    for (model, fabric, links, outcome) in [
        ("NVIDIA B200", "3", ["18", "18", "0"], Warn),
        ("NVIDIA B200", "3", ["18", "18", NOT_SUPPORTED], Warn),
        ("NVIDIA B200", "3", ["0", "0", "0"], Warn),
        ("NVIDIA H200", "0", ["18", "18", "12"], Warn),
        ("NVIDIA A100-SXM4-80GB", "0", ["12", "12", "8"], Warn),
        ("NVIDIA H100 PCIe", "0", ["12", "12", "0"], Pass),
        ("NVIDIA H200 NVL", "0", ["18", "18", NOT_SUPPORTED], Skipped),
    ] {
        let rig = Rig::new(3);
        set_each(&rig, "name", &[model; 3]);
        set_each(&rig, "fabric-state", &[fabric; 3]);
        set_each(&rig, "nvlinks-active", &links);
        rig.check(0).shows("nvlink", Gpu(2), outcome, "");
    }
}

#[test]
fn a_card_of_another_model_needs_no_links() {
    let rig = on_switches(3);
    rig.node.set_reading(2, "name", "NVIDIA T400").unwrap();
    for reading in ["nvlinks-active", "fabric-state"] {
        rig.node.unset_reading(2, reading).unwrap();
    }
    assert_eq!(rig.check(0).verdict, Verdict::Healthy);
}

#[test]
fn a_gpu_outside_every_partition_of_shared_switches_is_left_alone() {
    let rig = on_switches(2);
    rig.node.set_reading(1, "nvlinks-active", 0).unwrap();
    rig.node.set_reading(1, "fabric-state", 2).unwrap();
    let set_mode = |mode| {
        let config =
            format!("# FABRIC_MODE=1 shares them\nFABRIC_MODE={mode}\nFABRIC_MODE_RESTART=1\n");
        rig.node
            .write("/usr/share/nvidia/nvswitch/fabricmanager.cfg", config)
    };
    set_mode(0).unwrap();
    assert_eq!(rig.check(1).failures(), ["fabric"]);
    set_mode(1).unwrap();
    assert_eq!(rig.check(0).verdict, Verdict::Healthy);
}

#[test]
fn a_tray_whose_fabric_is_managed_elsewhere_needs_no_manager() {
    let rig = Rig::new(2);
    rig.node
        .install_fabric_manager(SimNode::DRIVER_VERSION)
        .unwrap();
    set_each(&rig, "nvlinks-active", &["18"; 2]);
    set_each(&rig, "fabric-state", &["3"; 2]);
    rig.check(0)
        .shows("fabric-manager", Node, Pass, "no GPU waits");
}

#[test]
fn without_persistence_a_poll_waits_for_the_gpu_to_join() {
    let rig = on_switches(1);
    rig.node.set_reading(0, "persistence-mode", 0).unwrap();
    rig.node.set_reading(0, "fabric-joins-after", 3).unwrap();
    let report = rig.check(0);
    report.shows("fabric", Gpu(0), Pass, "joined");
    report.shows("persistence-mode", Gpu(0), Warn, "StopWhenUnneeded=false");
}

#[test]
fn an_older_drivers_health_mask_is_read() {
    let rig = on_switches(1);
    for (mask, exit, outcome) in [
        (0x00, 0, Pass),
        (0xaa, 0, Pass),
        (0xa9, 0, Warn),
        (0x9a, 1, Fail),
    ] {
        rig.node.set_reading(0, "fabric-health-mask", mask).unwrap();
        rig.check(exit).shows("fabric", Gpu(0), outcome, "");
    }
}

#[test]
fn one_new_error_in_a_grave_counter_names_its_link() {
    for (field, name) in [
        (162, "recoveries"),
        (214, "failed retrainings"),
        (221, "symbol errors"),
    ] {
        let rig = on_switches(1);
        rig.drop_in("60-brisk", "monitor.interval = '200ms'")
            .unwrap();
        let set = |count| rig.node.set_reading(0, &format!("field-{field}-7"), count);
        set(4).unwrap();
        let _daemon = rig.start();
        rig.wait_for_verdict(Verdict::Healthy);
        set(5).unwrap();
        let report = rig.wait_for_verdict(Verdict::Drained);
        assert_eq!(report.faults[0].summary, format!("{name} on link 7: 1 new"));
    }
}

fn peer_outcomes(rig: &Rig) -> Vec<Outcome> {
    let report = rig.ctl(&["diag", "peer", "--json"]).report();
    Vec::from_iter(report.tests.iter().map(|test| test.outcome))
}

#[test]
fn copies_between_linked_gpus_must_be_direct_and_alike_in_speed() {
    for (fault, outcome) in [
        (DeviceFault::NoPeerAccess, Fail),
        (DeviceFault::Slow { percent: 50 }, Warn),
        (DeviceFault::Slow { percent: 10 }, Pass),
    ] {
        let (linked, unlinked) = (on_switches(3), Rig::new(3));
        linked.node.plant(1, fault).unwrap();
        unlinked.node.plant(1, fault).unwrap();
        assert_eq!(peer_outcomes(&linked), [Pass, outcome, Pass], "{fault:?}");
        assert_eq!(peer_outcomes(&unlinked), [Pass; 3], "{fault:?}");
    }
}

#[test]
fn of_bridged_cards_only_the_pair_must_copy_directly() {
    let rig = Rig::new(3);
    set_each(&rig, "nvlinks-active", &["12", "12", "0"]);
    set_each(
        &rig,
        "nvlink-peer",
        &[&SimNode::pci(1).to_string(), &SimNode::pci(0).to_string()],
    );
    rig.node.plant(2, DeviceFault::NoPeerAccess).unwrap();
    assert_eq!(peer_outcomes(&rig), [Pass; 3]);
    rig.node.plant(0, DeviceFault::NoPeerAccess).unwrap();
    assert_eq!(peer_outcomes(&rig), [Fail, Fail, Pass]);
}

#[test]
fn one_low_power_limit_warns_and_the_same_cap_on_all_does_not() {
    let rig = Rig::new(3);
    set_each(&rig, "power-limit-mw", &["500000"; 3]);
    assert_eq!(rig.check(0).verdict, Verdict::Healthy);
    set_each(&rig, "power-limit-mw", &["700000", "700000", "350000"]);
    rig.check(0).shows(
        "power-limit",
        Gpu(2),
        Warn,
        "350 W, where an equal GPU has 700 W",
    );
    rig.node.set_reading(2, "name", "NVIDIA L40S").unwrap();
    assert_eq!(rig.check(0).verdict, Verdict::Healthy);
}

#[test]
fn a_call_to_recover_imex_drains_only_where_imex_is_used_and_one_to_end_peer_traffic_waits() {
    let rig = Rig::new(1);
    rig.node.set_reading(0, "recovery-action", 5).unwrap();
    rig.check(0).shows("recovery-action", Gpu(0), Warn, "IMEX");
    rig.node
        .write("/etc/nvidia-imex/nodes_config.cfg", "10.0.0.1\n")
        .unwrap();
    rig.check(1).advises("recovery-action", "nvidia-imex");
    rig.node.set_reading(0, "recovery-action", 3).unwrap();
    assert!(rig.check(1).reason.ends_with(" wait"));
}

#[test]
fn under_mig_remapped_rows_come_from_their_fields_or_are_called_a_blind_spot() {
    let rig = Rig::new(1);
    rig.node.enable_mig(0, 2).unwrap();
    rig.node.unset_reading(0, "remapped-corrected").unwrap();
    rig.check(0)
        .shows("remap-failed", Gpu(0), Skipped, "blind spot");
    for (field, value) in [(142, 0), (143, 8), (144, 0), (145, 1)] {
        rig.node
            .set_reading(0, &format!("field-{field}-0"), value)
            .unwrap();
    }
    assert_eq!(rig.check(1).failures(), ["remap-failed"]);
}
