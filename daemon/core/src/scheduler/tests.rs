use std::time::Duration;

use jiff::Timestamp;

use super::*;
use crate::{gpu::Gpu, time::Moment, verdict::Verdict};

/// Four GPUs whose first two minors are swapped.
fn gpus() -> Vec<Gpu> {
    let gpu = |(index, minor)| {
        serde_json::from_value(serde_json::json!({
            "uuid": format!("GPU-{index}"), "pci": format!("0000:1{index}:00.0"), "minor": minor,
            "name": "H100", "index": index, "present": true, "readings": {"temperature_c": 40},
        }))
        .unwrap()
    };
    [1, 0, 2, 3].into_iter().enumerate().map(gpu).collect()
}

fn among<'a>(variables: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + 'a {
    |wanted| {
        let found = variables.iter().find(|(name, _)| *name == wanted);
        found.map(|(_, value)| (*value).to_owned())
    }
}

#[test]
fn a_claim_covers_every_gpu_that_slurm_may_mean() {
    let mut gpus = gpus();
    let addresses: Vec<_> = gpus.iter().map(|gpu| gpu.pci).collect();
    let these = |indexes: &[usize]| {
        Allocation::These(indexes.iter().map(|&index| addresses[index]).collect())
    };
    let job = |indexes| vec![("SLURM_JOB_GPUS", indexes)];
    for (variables, order, expected) in [
        (vec![], GpuOrder::PciOrMinor, these(&[])),
        (vec![], GpuOrder::Other, Allocation::Every),
        (job("0"), GpuOrder::Pci, these(&[0])),
        (job("0"), GpuOrder::Minor, these(&[1])),
        (job("0,3"), GpuOrder::PciOrMinor, these(&[0, 1, 3])),
        (job("0"), GpuOrder::Other, Allocation::Every),
        (job("2,9"), GpuOrder::Pci, Allocation::Every),
        (job("1-2"), GpuOrder::Pci, Allocation::Every),
        (
            vec![("CUDA_VISIBLE_DEVICES", "2")],
            GpuOrder::Pci,
            these(&[2]),
        ),
        (
            vec![("SLURM_JOB_GPUS", "0"), ("CUDA_VISIBLE_DEVICES", "GPU-3")],
            GpuOrder::Other,
            these(&[3]),
        ),
    ] {
        let found = Allocation::of_job(Kind::Slurm, among(&variables), &gpus, order);
        assert_eq!(found, expected, "{variables:?} {order}");
    }

    gpus[2].mig_instances = Some(vec!["MIG-a".into()]);
    let of =
        |kind, variables: &[_]| Allocation::of_job(kind, among(variables), &gpus, GpuOrder::Pci);
    assert_eq!(of(Kind::Slurm, &job("3")), Allocation::Every);
    assert_eq!(
        of(Kind::Slurm, &[("CUDA_VISIBLE_DEVICES", "MIG-a")]),
        these(&[2])
    );
    assert_eq!(of(Kind::Pbs, &[]), Allocation::Every);
    assert!(!these(&[]).overlaps(&Allocation::Every));
}

#[test]
fn a_job_sees_the_gpus_that_cuda_would_give_it() {
    let mut gpus = gpus();
    gpus[0].present = false;
    gpus[3].mig_instances = Some(vec!["MIG-a".into()]);
    for (devices, expected) in [
        ("0", vec![1]),
        ("1, 0", vec![1, 2]),
        ("GPU-2,MIG-a", vec![2, 3]),
        ("3", vec![]),
        ("", vec![]),
        ("NoDevFiles", vec![]),
    ] {
        let visible = visible_to_job(devices, &gpus);
        let indexes: Vec<u32> = visible.iter().map(|gpu| gpu.index).collect();
        assert_eq!(indexes, expected, "{devices}");
    }
}

#[test]
fn a_job_id_tells_array_tasks_apart_and_is_never_a_path() {
    for (kind, variables, expected) in [
        (
            Kind::Pbs,
            [("PBS_JOBID", "../7[2].head"), ("", "")],
            Some("___7_2__head"),
        ),
        (
            Kind::Lsf,
            [("LSB_JOBID", "7"), ("LSB_JOBINDEX", "0")],
            Some("7"),
        ),
        (
            Kind::GridEngine,
            [("JOB_ID", "7"), ("SGE_TASK_ID", "3")],
            Some("7_3"),
        ),
        (
            Kind::GridEngine,
            [("JOB_ID", "7"), ("SGE_TASK_ID", "undefined")],
            Some("7"),
        ),
        (Kind::Slurm, [("SLURM_JOB_ID", ""), ("JOB_ID", "7")], None),
    ] {
        assert_eq!(job_id(kind, among(&variables)).as_deref(), expected);
    }
}

#[test]
fn each_caller_gets_its_own_exit_codes() {
    // Healthy, degraded, drained, unknown, and unknown where that refuses.
    for (hook, expected) in [
        (Hook::SlurmProlog, [0, 0, 1, 0, 1]),
        (Hook::Pbs, [0, 0, 1, 0, 1]),
        (Hook::Lsf, [0, 0, 1, 0, 1]),
        (Hook::Nhc, [0, 0, 1, 0, 1]),
        (Hook::GridEngineProlog, [0, 0, 99, 0, 99]),
        (Hook::Htcondor, [0; 5]),
        (Hook::Npd, [0, 0, 1, 3, 1]),
        (Hook::Nagios, [0, 1, 2, 3, 3]),
    ] {
        let cases = Verdict::ALL
            .iter()
            .map(|&verdict| (verdict, OnUnknown::Admit));
        let statuses: Vec<u8> = cases
            .chain([(Verdict::Unknown, OnUnknown::Refuse)])
            .map(|(verdict, policy)| {
                hook.answer(&Standing::new(verdict, "x"), policy, "gn1")
                    .status
            })
            .collect();
        assert_eq!(statuses, expected, "{hook}");
    }
}

#[test]
fn a_reason_cannot_break_out_of_its_callers_format() {
    let mut standing = Standing::new(Verdict::Drained, "a|b \"c\"\nSTART = true\\");
    standing.gpus = gpus()[..1].to_vec();
    let text =
        |hook: Hook, standing: &Standing| hook.answer(standing, OnUnknown::Admit, "gn1").text;
    assert_eq!(
        text(Hook::Htcondor, &standing),
        "GpunodeAdmit = false\nGpunodeVerdict = \"drained\"\nGpunodeReason = \"a|b \\\"c\\\" START = true/\"\n-\n"
    );
    assert_eq!(
        text(Hook::Nagios, &standing),
        "GPUNODE CRITICAL - a/b \"c\" START = true\\ | gpus=1 gpu0_celsius=40\n"
    );
    standing.reason = "3's \"a\" $(b) `c` \\\nd".into();
    assert_eq!(
        text(Hook::Nhc, &standing),
        "gpunode: 3’s ”a” _(b) ’c’ / d\n"
    );
    standing.reason = "é".repeat(5000);
    standing.gpus = vec![standing.gpus[0].clone(); 100];
    assert!(text(Hook::Npd, &standing).len() <= 80);
    assert!(text(Hook::Nagios, &standing).len() < 1024);
}

#[test]
fn a_snapshot_is_fresh_only_in_its_own_boot_and_time() {
    let snapshot = Standing {
        boot_id: Some("a".into()),
        expires_uptime: Some(60),
        ..Standing::default()
    };
    let after = |seconds| Moment {
        wall: Timestamp::UNIX_EPOCH,
        uptime: Duration::from_secs(seconds),
    };
    assert!(snapshot.is_fresh(Some("a"), after(59)));
    assert!(!snapshot.is_fresh(Some("a"), after(60)));
    assert!(!snapshot.is_fresh(Some("b"), after(1)));
}

#[test]
fn a_node_name_that_could_mean_other_nodes_is_refused() {
    for name in ["", "ALL", "gn[1-9]", "a,b", "-a", "*", "a b"] {
        let settings = Settings {
            node_name: Some(name.into()),
            ..Settings::default()
        };
        assert!(settings.validate().is_err(), "{name}");
    }
    assert!(is_node_name("gn-1.example"));
}
