//! `host`.

use gpunode_core::{catalogue::Test, finding::Subject, report::Verdict};

use crate::rig::Rig;

fn two_sockets() -> Rig {
    let rig = Rig::new(1);
    // The simulated rates are noise, and NUMA nodes of unlike size are not compared.
    rig.node.set_numa_nodes(&["0-1", "2-4"]).unwrap();
    rig
}

#[test]
fn a_wrong_answer_names_its_core_and_drains_until_it_is_cleared_and_passes() {
    let rig = two_sockets();
    let _daemon = rig.start();
    rig.node.set_bad_cpus("3").unwrap();
    let result = rig.diag(Test::Host, 1);
    assert_eq!(result.subject, Subject::NODE);
    let named =
        "CPU 3 (socket 1, core 1): wrong answer in the floating-point chain; 5 CPUs checked";
    assert!(result.detail.starts_with(named), "{}", result.detail);
    rig.ctl(&["status"])
        .exits(1)
        .says("A CPU computes wrong answers");

    rig.node.set_bad_cpus("").unwrap();
    rig.ctl(&["diag", "host"]).says("a fault stands");
    rig.ctl(&["clear", "host"]).says("once host has passed");
    rig.wait_for_verdict(Verdict::Healthy);
}

#[test]
fn a_wrong_byte_names_its_numa_node() {
    let rig = two_sockets();
    rig.node.set_bad_memory("1").unwrap();
    let result = rig.diag(Test::Host, 1);
    let named =
        "NUMA node 1: 1 wrong byte, first at offset 0x8000 (bits 0x100000), read by CPU 2; 5 CPUs";
    assert!(result.detail.starts_with(named), "{}", result.detail);
    assert!(result.advice.unwrap().wrong_answer);
}

#[test]
fn it_keeps_to_its_cpuset_and_then_gives_no_rate() {
    let rig = two_sockets();
    assert!(rig.diag(Test::Host, 0).metrics["gb_per_s"] > 0.0);
    rig.node.set_bad_cpus("3").unwrap();
    rig.node.set_cpuset("1-2").unwrap();
    let metrics = rig.diag(Test::Host, 0).metrics;
    assert_eq!(
        (metrics["cpus_checked"], metrics.get("gb_per_s")),
        (2.0, None)
    );
}

#[test]
fn it_keeps_to_the_memory_limit_of_any_cgroup_above_it() {
    for (own, folder, limit, used) in [
        ("0::/job/step", "job", "memory.max", "memory.current"),
        (
            "4:memory:/job/step",
            "memory/job",
            "memory.limit_in_bytes",
            "memory.usage_in_bytes",
        ),
    ] {
        let rig = Rig::new(1);
        let write = |file, bytes: u64| {
            rig.node
                .write(&format!("/sys/fs/cgroup/{folder}/{file}"), bytes)
        };
        rig.node.write("/proc/self/cgroup", own).unwrap();
        write(limit, 1 << 30).unwrap();
        write(used, 1 << 30).unwrap();
        let result = rig.diag(Test::Host, 0);
        assert_eq!(result.metrics["bytes_checked"], 0.0, "{}", result.detail);
        assert!(result.facts.left_out);
        write(used, 0).unwrap();
        assert!(rig.diag(Test::Host, 0).metrics["bytes_checked"] > 0.0);
    }
}
