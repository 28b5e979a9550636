//! Each of NVML's readings, and each of a site's own checks, as stand-alone `check` judges it.

mod findings;
mod rig;

use findings::{Findings, OnGpu::*};
use gpunode_core::{
    finding::Outcome::{self, *},
    report::Verdict,
};
use rig::Rig;

/// A reading, its value, and the check with the outcome and the text that it must give.
type Case = (
    &'static str,
    &'static str,
    &'static str,
    Outcome,
    &'static str,
);

/// Plants each case on a GPU of its own.
fn assert_cases(config: &str, exit: i32, cases: &[Case]) {
    let rig = Rig::new(cases.len());
    rig.configure(config);
    for (gpu, (reading, value, ..)) in cases.iter().enumerate() {
        assert!(rig.node.set_reading(gpu, reading, value).is_ok());
    }
    let report = rig.check(exit);
    for (gpu, &(_, _, check, outcome, text)) in cases.iter().enumerate() {
        report.shows(check, Gpu(gpu), outcome, text);
    }
    assert_eq!(
        report.failures().len(),
        cases.iter().filter(|case| case.3 == Fail).count()
    );
}

#[test]
fn readings_that_drain() {
    assert_cases(
        "",
        1,
        &[
            (
                "ecc-uncorrected",
                "2",
                "ecc-uncorrected",
                Fail,
                "2 uncorrectable",
            ),
            ("remap-failed", "1", "remap-failed", Fail, "RMA candidate"),
            (
                "sram-threshold-exceeded",
                "1",
                "sram-threshold",
                Fail,
                "RMA candidate",
            ),
            ("recovery-action", "1", "recovery-action", Fail, "a reset"),
            ("recovery-action", "2", "recovery-action", Fail, "a reboot"),
            ("throttle-reasons", "0x48", "slowdown", Fail, "too hot"),
            ("throttle-reasons", "0x8c", "slowdown", Fail, "power supply"),
        ],
    );
}

#[test]
fn readings_that_only_warn() {
    assert_cases(
        "",
        0,
        &[
            (
                "remap-pending",
                "1",
                "remap-pending",
                Warn,
                "nvidia-smi -r -i 0000:19:00.0",
            ),
            ("repair-pending", "1", "repair-pending", Warn, "spare"),
            ("inforom", "error 14", "inforom", Warn, "corrupt"),
            (
                "temperature",
                "90",
                "temperature",
                Warn,
                "the limit is 89 C",
            ),
            (
                "throttle-reasons",
                "0x20",
                "temperature",
                Warn,
                "lowers clocks",
            ),
            ("ecc-mode", "0", "ecc-mode", Warn, "go unseen"),
            ("ecc-mode-pending", "0", "ecc-mode", Warn, "turns it off"),
            ("mig-mode", "1", "mig-mode", Warn, "no instance"),
            ("compute-mode", "2", "compute-mode", Warn, "prohibited"),
            (
                "persistence-mode",
                "0",
                "persistence-mode",
                Warn,
                "nvidia-persistenced",
            ),
            (
                "memory-used",
                "0x200000000",
                "idle-memory",
                Warn,
                "8192 MiB",
            ),
        ],
    );
}

#[test]
fn readings_that_are_normal() {
    assert_cases(
        "",
        0,
        &[
            ("throttle-reasons", "0x4", "slowdown", Pass, ""),
            ("pcie-generation", "1", "pcie-width", Pass, "x16"),
            ("ecc-corrected", "123456", "ecc-corrected", Pass, "123456"),
            ("remapped-uncorrected", "3", "remap-pending", Pass, "3 rows"),
            (
                "compute-mode",
                "3",
                "compute-mode",
                Pass,
                "exclusive-process",
            ),
            (
                "recovery-action",
                "error 3",
                "recovery-action",
                Skipped,
                "not supported",
            ),
            (
                "sram-threshold-exceeded",
                "error 25",
                "sram-threshold",
                Skipped,
                "not supported",
            ),
            // A card with no switch, whatever its name and its fabric state.
            ("fabric-state", "1", "fabric", Skipped, "no fabric"),
            // Cards with no bridge, or with some links unwired.
            ("nvlinks-active", "0", "nvlink", Pass, "0 links"),
        ],
    );
    assert_cases(
        "",
        0,
        &[
            ("nvlinks-active", "12", "nvlink", Pass, "12 links"),
            ("nvlinks-active", "0", "nvlink", Pass, "0 links"),
        ],
    );
}

#[test]
fn a_mode_that_the_config_rules_out_drains() {
    let config =
        "[monitor]\nexpect-ecc = true\nexpect-mig = false\nexpect-compute-mode = 'Default'";
    assert_cases(
        config,
        1,
        &[
            ("ecc-mode", "0", "ecc-mode", Fail, "expects it on"),
            ("mig-mode", "1", "mig-mode", Fail, "expects it off"),
            ("compute-mode", "3", "compute-mode", Fail, "expects default"),
        ],
    );
}

#[test]
fn a_pending_remap_drains_only_after_an_uncorrectable_error() {
    let rig = Rig::new(1);
    rig.node.set_reading(0, "remap-pending", 1).unwrap();
    rig.node.set_reading(0, "ecc-uncorrected", 1).unwrap();
    rig.check(1)
        .shows("remap-pending", Gpu(0), Fail, "uncorrectable");
}

#[test]
fn an_older_card_is_judged_by_its_retired_pages() {
    let rig = Rig::new(1);
    rig.node.unset_reading(0, "remapped-corrected").unwrap();
    rig.node
        .set_reading(0, "retired-pages-single-bit", 50)
        .unwrap();
    rig.node
        .set_reading(0, "retired-pages-double-bit", 10)
        .unwrap();
    rig.node.set_reading(0, "retired-pages-pending", 1).unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["retired-pages", "retirement-pending"]);
    report.shows("retired-pages", Gpu(0), Fail, "60 pages");
}

#[test]
fn busy_and_partitioned_gpus_are_healthy() {
    let rig = Rig::new(3);
    rig.node.make_busy(0).unwrap();
    let instances = rig.node.enable_mig(1, 2).unwrap();
    let report = rig.check(0);
    assert_eq!(report.verdict, Verdict::Healthy);
    let states: Vec<_> = report
        .gpus
        .into_iter()
        .map(|gpu| (gpu.busy, gpu.mig_instances))
        .collect();
    assert_eq!(
        states,
        [(true, None), (false, Some(instances)), (false, None)]
    );
}

#[test]
fn a_fabric_needs_its_manager_in_the_drivers_version_and_time_to_start() {
    let rig = Rig::new(2);
    rig.configure("monitor.settle-time = '0s'");
    let manager = rig.node.add_fabric().unwrap();
    assert_eq!(rig.check(0).verdict, Verdict::Healthy);

    rig.node.end_process(manager).unwrap();
    rig.node.install_fabric_manager("570.86.15").unwrap();
    rig.node.set_reading(1, "fabric-state", 2).unwrap();
    rig.node.fail_cuda(802).unwrap();
    let report = rig.check(1);
    report.shows("fabric", Gpu(1), Fail, "has not joined");
    report.shows("cuda", Node, Fail, "802");
    report.advises("fabric-manager", "install fabric manager 580.178.04");

    rig.configure("monitor.settle-time = '3650d'");
    rig.check(0)
        .shows("fabric", Gpu(1), Warn, "still be starting");
}

#[test]
fn site_checks_follow_nagios_and_a_broken_one_does_not_drain() {
    let rig = Rig::new(1);
    rig.configure(
        r#"[monitor.site-checks]
        fine.command = "echo 'DISK OK | used=1%'; echo more"
        low.command = "printf 'low\\033[2J'; exit 1"
        full.command = "echo full >&2; exit 2"
        unsure.command = "exit 3"
        absent.command = "/no/such/plugin"
        typo.command = "echo 'unclosed"
        slow = { command = "sleep 600", timeout = "100ms" }"#,
    );
    let report = rig.check(1);
    assert_eq!(report.failures(), ["site-full"]);
    assert_eq!(report.check("site-fine", Node).unwrap().detail, "DISK OK");
    report.shows("site-low", Node, Warn, "low [2J");
    report.shows("site-full", Node, Fail, "full");
    report.shows("site-unsure", Node, Unknown, "exit status 3");
    report.shows("site-absent", Node, Unknown, "/no/such/plugin");
    report.shows("site-typo", Node, Unknown, "not valid");
    report.shows("site-slow", Node, Unknown, "no answer within 100ms");
}
