//! Stand-alone `check` on the simulated node: counting, the driver, and whether it is headless.

mod findings;
mod rig;

use findings::{Findings, OnGpu::*};
use gpunode_core::{
    finding::{Blame, Outcome::*},
    report::Verdict,
};
use gpunode_sim::node::SimNode;
use rig::Rig;

#[test]
fn a_healthy_node_passes_though_its_cards_say_display_attached() {
    let report = Rig::new(3).check(0);
    assert_eq!(report.verdict, Verdict::Healthy);
    let identities: Vec<_> = report
        .gpus
        .iter()
        .map(|gpu| (gpu.uuid.clone(), gpu.pci, gpu.minor))
        .collect();
    let expected = [(0, 1), (1, 0), (2, 2)]
        .map(|(gpu, minor)| (SimNode::uuid(gpu), SimNode::pci(gpu), Some(minor)));
    assert_eq!(identities, expected);
    assert_eq!(report.gpus[2].readings.power_w, Some(118.0));
    report.shows("headless", Gpu(2), Pass, "no display");
    report.shows("cuda", Node, Pass, "an ordinary user sees 3 GPUs");
    report.shows("retired-pages", Gpu(0), Skipped, "not supported");
}

#[test]
fn a_machine_with_no_gpu_says_so_unless_it_is_a_cpu_node() {
    let rig = Rig::new(0);
    rig.node.unload_driver().unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["gpu-count"]);
    report.shows("gpu-count", Node, Fail, "this machine has no NVIDIA GPU");
    rig.configure("node.expected-gpus = 0");
    assert_eq!(rig.check(0).verdict, Verdict::Healthy);
}

#[test]
fn a_card_that_never_enumerated_is_caught_by_the_expected_count() {
    let rig = Rig::new(2);
    rig.configure("node.expected-gpus = 3");
    rig.check(1)
        .shows("gpu-count", Node, Fail, "2 GPUs of the 3 expected");
    rig.configure("node.expected-gpus = 1");
    rig.check(0)
        .shows("gpu-count", Node, Warn, "expected-gpus is 1");
}

#[test]
fn cards_that_the_driver_lacks_are_told_apart() {
    let rig = Rig::new(7);
    rig.node.bind(1, Some("nouveau")).unwrap();
    rig.node.bind(2, Some("vfio-pci")).unwrap();
    rig.node.exclude(3).unwrap();
    rig.node.bind(4, None).unwrap();
    rig.node.fail_to_start(5).unwrap();
    rig.node.drop_off_bus(6).unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["gpu-count"]);
    for (gpu, state) in [
        (1, "is bound to nouveau"),
        (2, "is passed through"),
        (3, "is excluded"),
        (4, "was not taken by the nvidia driver"),
        (5, "is held by the driver but fails"),
        (6, "has fallen off the bus"),
    ] {
        report.shows(
            "gpu-count",
            Node,
            Fail,
            &format!("{} {state}", SimNode::pci(gpu)),
        );
    }
    report.shows("gpu-count", Node, Fail, "1 GPU of the 5 expected");
    report.advises("gpu-count", "blacklist nouveau");
}

#[test]
fn cards_set_aside_on_purpose_and_other_functions_are_not_missed() {
    let rig = Rig::new(3);
    rig.node.bind(0, Some("vfio-pci")).unwrap();
    rig.node.exclude(1).unwrap();
    for (file, text) in [
        ("19:00.1/vendor", "0x10de"),
        ("19:00.1/class", "0x040300"),
        ("19:00.4/vendor", "0x10de"),
        ("19:00.4/class", "0x030200"),
        ("19:00.4/physfn", ""),
        ("03:00.0/vendor", "0x1a03"),
        ("03:00.0/class", "0x030000"),
    ] {
        rig.node
            .write(&format!("/sys/bus/pci/devices/0000:{file}"), text)
            .unwrap();
    }
    let report = rig.check(0);
    assert_eq!((report.verdict, report.gpus.len()), (Verdict::Healthy, 1));
}

#[test]
fn a_card_withheld_by_a_cgroup_is_no_fault_but_seeing_none_is_not_healthy() {
    let rig = Rig::new(2);
    rig.configure("node.expected-gpus = 2");
    rig.node.withhold(0).unwrap();
    let report = rig.check(0);
    assert_eq!(
        (report.verdict, report.gpus[0].pci),
        (Verdict::Healthy, SimNode::pci(1))
    );
    rig.node.withhold(1).unwrap();
    rig.check(3)
        .shows("driver", Node, Unknown, "withholds every GPU");
}

#[test]
fn a_container_with_one_of_the_nodes_is_healthy() {
    let rig = Rig::new(2);
    rig.node.write("/.dockerenv", "").unwrap();
    rig.node.remove(&rig.node.device_path(0)).unwrap();
    let report = rig.check(0);
    assert_eq!((report.verdict, report.gpus.len()), (Verdict::Healthy, 1));
}

#[test]
fn a_missing_module_or_library_is_named() {
    let rig = Rig::new(2);
    rig.node.remove("/usr/lib/libnvidia-ml.so.1").unwrap();
    rig.check(1)
        .shows("driver", Node, Fail, "libnvidia-ml.so.1 is not installed");
    rig.node.unload_driver().unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["driver"]);
    report.shows("driver", Node, Fail, "module is not loaded");
}

#[test]
fn a_driver_that_crashes_its_caller_is_blamed() {
    let rig = Rig::new(1);
    rig.node.crash_driver().unwrap();
    let report = rig.check(1);
    report.shows("driver", Node, Fail, "SIGSEGV");
    assert_eq!(report.faults[0].blame, Blame::Driver);
}

#[test]
fn a_driver_that_hangs_is_a_finding() {
    let rig = Rig::new(1);
    rig.configure("monitor.driver-timeout = '3s'");
    rig.node.hang_driver().unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["driver"]);
    report.shows("driver", Node, Fail, "hangs: no answer for 3s");
}

#[test]
fn one_gpu_that_hangs_is_named_and_the_others_are_still_read() {
    let rig = Rig::new(3);
    rig.configure("monitor.driver-timeout = '5s'\nnode.expected-gpus = 2");
    rig.node.hang_gpu(1).unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["gpu-count"]);
    report.shows("gpu-count", Node, Fail, "0000:2a:00.0 does not answer");
    report.shows("temperature", Gpu(2), Pass, "41 C");
}

#[test]
fn cuda_can_fail_where_nvml_works() {
    let rig = Rig::new(1);
    rig.node.fail_cuda(803).unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["cuda"]);
    report.advises("cuda", "libcuda of another driver version");
}

#[test]
fn half_a_driver_upgrade_gets_the_remedy_that_would_work() {
    let rig = Rig::new(1);
    rig.node.install_libraries("590.48.01").unwrap();
    let report = rig.check(1);
    assert_eq!(report.failures(), ["driver-version"]);
    let versions =
        "module 580.178.04, module-on-disk 580.178.04, nvml 590.48.01, libcuda 590.48.01";
    report.shows("driver-version", Node, Fail, versions);
    report.advises("driver-version", "will not help");

    rig.node.install_module("590.48.01").unwrap();
    rig.check(1)
        .advises("driver-version", "reboot when the running jobs end");

    rig.node.install_libraries(SimNode::DRIVER_VERSION).unwrap();
    rig.check(0).shows(
        "driver-version",
        Node,
        Warn,
        "the next boot loads 590.48.01",
    );
}

#[test]
fn a_display_server_fails_the_gpu_that_it_holds() {
    let rig = Rig::new(3);
    let xorg = rig
        .node
        .start_process("Xorg", &["/dev/nvidiactl", &rig.node.device_path(0)])
        .unwrap();
    rig.node.set_reading(0, "graphics-processes", xorg).unwrap();
    let shell = rig
        .node
        .start_process("gnome-shell", &["/dev/dri/card3"])
        .unwrap();
    let report = rig.check(1);
    report.shows("headless", Gpu(0), Fail, &format!("Xorg (pid {xorg})"));
    report.shows("headless", Gpu(1), Pass, "");
    report.shows(
        "headless",
        Gpu(2),
        Fail,
        &format!("gnome-shell (pid {shell})"),
    );
    report.advises("headless", &format!("kill {xorg}"));
    assert!(!report.gpus[0].busy);

    rig.node
        .set_boot_target("graphical.target", Some("gdm.service"))
        .unwrap();
    rig.check(1)
        .advises("headless", "systemctl stop gdm.service");
}

#[test]
fn a_watchdog_fails_by_itself_and_a_text_console_only_warns() {
    let rig = Rig::new(2);
    rig.node.set_reading(0, "kernel-timeout", 1).unwrap();
    rig.node.set_reading(1, "display-active", 1).unwrap();
    let report = rig.check(1);
    report.shows("headless", Gpu(0), Fail, "watchdog");
    report.shows("headless", Gpu(1), Warn, "a display is active");
}

#[test]
fn harmless_graphics_leave_the_node_healthy() {
    let rig = Rig::new(1);
    let node = &rig.node;
    node.set_boot_target("graphical.target", None).unwrap();
    node.start_process("Xvfb", &["/dev/nvidia0"]).unwrap();
    node.start_process("Xorg", &["/dev/dri/card0"]).unwrap();
    let renderer = node
        .start_process("blender", &["/dev/nvidia0", "/dev/dri/card1"])
        .unwrap();
    node.set_reading(0, "graphics-processes", renderer).unwrap();
    let renamed_job = node.start_process("python3", &["/dev/nvidia0"]).unwrap();
    node.write(&format!("/proc/{renamed_job}/comm"), "Xorg\n")
        .unwrap();
    let report = rig.check(0);
    assert_eq!(
        (report.verdict, report.gpus[0].busy),
        (Verdict::Healthy, true)
    );
}

#[test]
fn a_program_that_only_computes_may_have_any_name() {
    let rig = Rig::new(1);
    for name in ["cage", "X", "sway"] {
        let job = rig.node.start_process(name, &["/dev/nvidia0"]).unwrap();
        rig.node.set_reading(0, "compute-processes", job).unwrap();
        let report = rig.check(0);
        assert_eq!(
            (report.verdict, report.gpus[0].busy),
            (Verdict::Healthy, true)
        );
    }
}

#[test]
fn a_users_compositor_only_warns_until_it_arms_the_watchdog() {
    let rig = Rig::new(1);
    let weston = rig
        .node
        .start_process("weston", &["/dev/dri/card1"])
        .unwrap();
    rig.node.set_user(weston, 1000).unwrap();
    rig.node
        .set_reading(0, "graphics-processes", weston)
        .unwrap();
    let report = rig.check(0);
    report.shows("headless", Gpu(0), Warn, "weston");
    assert!(report.gpus[0].busy);
    rig.node.set_reading(0, "kernel-timeout", 1).unwrap();
    rig.check(1).shows("headless", Gpu(0), Fail, "weston");
}

#[test]
fn a_reading_that_nvml_refuses_is_unknown_unless_it_is_for_root() {
    const NO_PERMISSION: &str = "error 4";
    for (reading, check) in [
        ("ecc-uncorrected", "ecc-uncorrected"),
        ("recovery-action", "recovery-action"),
        ("temperature", "temperature"),
        ("nvlinks-active", "nvlink"),
        ("compute-processes", "idle-memory"),
    ] {
        let rig = Rig::new(1);
        rig.node.set_reading(0, reading, NO_PERMISSION).unwrap();
        rig.check(3).shows(check, Gpu(0), Unknown, "permission");
    }
    let rig = Rig::new(2);
    rig.node.enable_mig(1, 2).unwrap();
    for (gpu, reading) in [
        (0, "sram-threshold-exceeded"),
        (1, "memory-used"),
        (1, "compute-processes"),
        (1, "ecc-uncorrected"),
    ] {
        rig.node.set_reading(gpu, reading, NO_PERMISSION).unwrap();
    }
    let report = rig.check(0);
    assert_eq!(report.verdict, Verdict::Healthy);
    report.shows("sram-threshold", Gpu(0), Skipped, "only root");
}

#[test]
fn a_display_manager_at_the_next_boot_warns() {
    let rig = Rig::new(1);
    rig.node
        .set_boot_target("multi-user.target", Some("sddm.service"))
        .unwrap();
    assert_eq!(rig.check(0).verdict, Verdict::Healthy);
    rig.node
        .set_boot_target("graphical.target", Some("sddm.service"))
        .unwrap();
    rig.check(0)
        .shows("headless-boot", Node, Warn, "starts sddm.service");
}

#[test]
fn holders_lists_processes_modules_and_persistence() {
    let rig = Rig::new(2);
    let job = rig.node.make_busy(1).unwrap();
    rig.node
        .write(
            &format!("/proc/{job}/cgroup"),
            "0::/system.slice/slurmstepd.scope/job_7\n",
        )
        .unwrap();
    let mapper = rig
        .node
        .start_process("mapper\x1b[2J", &["/dev/null"])
        .unwrap();
    rig.node
        .write(
            &format!("/proc/{mapper}/maps"),
            "7f00-7f01 rw-s 00000000 00:05 9   /dev/nvidia1\n",
        )
        .unwrap();
    rig.node.start_process("Xorg", &["/dev/dri/card0"]).unwrap();
    rig.node.set_reading(1, "persistence-mode", 0).unwrap();

    let holders: serde_json::Value = rig.ctl(&["holders", "--json"]).exits(0).json();
    let processes = holders["processes"].as_array().unwrap();
    let gpus_of = |pid| {
        &processes
            .iter()
            .find(|holder| holder["pid"] == pid)
            .unwrap()["gpus"]
    };
    assert_eq!(processes.len(), 2);
    assert_eq!(gpus_of(job), &serde_json::json!([SimNode::pci(1)]));
    assert_eq!(gpus_of(mapper), &serde_json::json!([SimNode::pci(0)]));
    assert_eq!(holders["persistent"], serde_json::json!([SimNode::pci(0)]));
    let text = rig
        .ctl(&["holders"])
        .says("slurmstepd.scope")
        .says("first remove: nvidia_uvm");
    assert!(!text.stdout.contains('\x1b'));
}
