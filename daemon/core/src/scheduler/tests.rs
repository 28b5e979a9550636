use std::time::Duration;

use jiff::Timestamp;

use super::{
    output::{Disabled, Queues, lsf_host, pbs_node, slurm_node},
    *,
};
use crate::{gpu::Gpu, report::Verdict, time::Moment};

const FAULT: &str = "xid79 0000:3b:00 reboot";
const STAMP: i64 = 1_700_000_000;

fn at(offset: i64) -> Timestamp {
    Timestamp::from_second(STAMP + offset).unwrap()
}

fn slurm(state: &str, reason: &str) -> NodeState {
    let reason = match reason {
        "" => String::new(),
        text => format!("   Reason={text} [root@{STAMP}]\n"),
    };
    let output = format!(
        "NodeName=gn1 Arch=x86_64\n   Gres=gpu:2\n   State={state} ThreadsPerCore=1\n   CapWatts=n/a\n{reason}"
    );
    slurm_node(&output, "gn1").unwrap()
}

/// What a fault does, and what its repair does.
fn actions(kind: Kind, node: &NodeState, refusal: Option<Refusal>) -> [Option<Action>; 2] {
    let act = |verdict| decide(kind, &Standing::new(verdict, FAULT), node, refusal);
    assert_eq!(act(Verdict::Unknown), None);
    assert_eq!(act(Verdict::Degraded), act(Verdict::Healthy));
    [act(Verdict::Drained), act(Verdict::Healthy)]
}

fn drain() -> Option<Action> {
    Some(Action::Drain(format!("gpunode: {FAULT}")))
}

const UNDRAIN: Option<Action> = Some(Action::Undrain);

#[test]
fn slurm_is_changed_only_where_nobody_else_holds_the_node() {
    let ours = format!("gpunode: {FAULT}");
    for (state, reason, expected) in [
        ("IDLE", "", [drain(), None]),
        ("MIXED+SOME_NEW_FLAG", "", [drain(), None]),
        ("IDLE+NOT_RESPONDING", &ours, [drain(), None]),
        ("IDLE+DRAIN", &ours, [None, UNDRAIN]),
        ("DOWN+DRAIN", &ours, [None, UNDRAIN]),
        (
            "MIXED+DRAIN",
            "gpunode: boot test pending",
            [drain(), UNDRAIN],
        ),
        ("IDLE+DRAIN", "fan, see gpunode: status", [None, None]),
        ("IDLE+DRAIN", "Prolog error", [None, None]),
        ("IDLE+DRAIN", "", [None, None]),
        ("DOWN", &ours, [None, None]),
        ("DOWN*", "Not responding", [None, None]),
        ("IDLE+FAIL", "disk", [None, None]),
        ("IDLE+DRAIN+REBOOT_REQUESTED", &ours, [None, None]),
        ("IDLE+DRAIN+INVALID_REG", &ours, [None, None]),
    ] {
        let node = slurm(state, reason);
        assert_eq!(
            actions(Kind::Slurm, &node, None),
            expected,
            "{state} {reason}"
        );
    }
}

#[test]
fn a_prolog_error_is_ours_only_if_our_refusal_came_with_it() {
    let node = slurm("IDLE+DRAIN", "Prolog error");
    let refused = |offset| actions(Kind::Slurm, &node, Some(Refusal(at(offset))));
    assert_eq!(refused(-1), [drain(), UNDRAIN]);
    assert_eq!(refused(-3600), [None, None]);
    let admins = slurm("IDLE+DRAIN", "fan");
    assert_eq!(
        actions(Kind::Slurm, &admins, Some(Refusal(at(0)))),
        [None, None]
    );

    let refusal = Refusal(at(0));
    assert!(!refusal.is_spent(Hold::Nobody, at(1)));
    assert!(refusal.is_spent(Hold::Nobody, at(11)));
    assert!(!refusal.is_spent(node.hold, at(86_400)));
}

#[test]
fn lines_forged_in_a_reason_or_the_wrong_node_are_not_believed() {
    let output = "NodeName=gn1\n   State=IDLE+DRAIN X=1\n   Reason=fan [root@1]\n   State=IDLE\n   Reason=gpunode: x\n";
    assert_eq!(slurm_node(output, "gn1").unwrap().hold, Hold::Theirs);
    assert_eq!(slurm_node(output, "gn10"), None);
    assert_eq!(slurm_node("Node gn1 not found\n", "gn1"), None);
}

#[test]
fn a_node_is_empty_only_once_its_last_job_has_completed() {
    for (state, expected) in [
        ("IDLE+DRAIN", true),
        ("IDLE+COMPLETING+DRAIN", false),
        ("MIXED+DRAIN", false),
        ("IDLE", false),
        ("DOWN", false),
    ] {
        let view = slurm(state, "fan").view(Kind::Slurm);
        assert_eq!(view.drained_and_empty, expected, "{state}");
    }
}

#[test]
fn a_reason_reads_back_as_written_so_that_it_is_written_once() {
    let standing = Standing::new(Verdict::Drained, "fan \"B\" é [x@1]\nState=IDLE \"");
    let Some(Action::Drain(reason)) = decide(Kind::Slurm, &standing, &slurm("IDLE", ""), None)
    else {
        panic!("no drain");
    };
    assert_eq!(reason, "gpunode: fan 'B' é [x@1] State=IDLE '");
    let drained = slurm("IDLE+DRAIN", &reason);
    assert_eq!(decide(Kind::Slurm, &standing, &drained, None), None);
}

#[test]
fn pbs_keeps_an_admins_offline_and_loses_our_leftover_comment() {
    let ours = format!("     comment = gpunode: {FAULT}\n");
    for (state, comment, expected) in [
        ("job-busy", "", [drain(), None]),
        ("offline,job-busy", &ours, [None, UNDRAIN]),
        ("free", &ours, [drain(), UNDRAIN]),
        ("offline", "", [None, None]),
        ("offline", "     comment = fan\n", [None, None]),
        ("state-unknown,down", "", [None, None]),
        ("<various>", "", [None, None]),
    ] {
        let node = pbs_node(&format!(
            "gn1\n     Mom = gn1\n     state = {state}\n{comment}"
        ))
        .unwrap();
        assert_eq!(
            actions(Kind::Pbs, &node, None),
            expected,
            "{state} {comment}"
        );
    }
    let busy = pbs_node("gn1\n     state = free\n     jobs = 7.head/0\n").unwrap();
    assert!(!busy.empty);
    let long = Standing::new(Verdict::Drained, "é".repeat(100));
    assert!(
        matches!(decide(Kind::Pbs, &long, &busy, None), Some(Action::Drain(text)) if text.len() <= 80)
    );
}

#[test]
fn lsf_opens_only_a_host_that_we_closed() {
    let ours = format!("gpunode: {FAULT}");
    for (status, comment, expected) in [
        ("ok", "", [drain(), None]),
        ("closed_Full", "", [drain(), None]),
        ("closed_Adm", &ours, [None, UNDRAIN]),
        ("closed_Adm", "fan", [None, None]),
        ("unavail", "", [None, None]),
    ] {
        let output = format!(
            "HOST  gn1\nSTATUS  CPUF  JL/U  MAX  NJOBS  RUN\n{status}  1.00  -  2  1  1\n\n ADMIN ACTION COMMENT: \"{comment}\"\n"
        );
        let node = lsf_host(&output).unwrap();
        assert!(!node.empty);
        assert_eq!(
            actions(Kind::Lsf, &node, None),
            expected,
            "{status} {comment}"
        );
    }
}

#[test]
fn grid_engine_queues_are_ours_only_by_our_record() {
    let read = |first: &str, second: &str| {
        let output = format!(
            "queuename  qtype resv/used/tot. load_avg arch  states\n-----\n\
             a.q@gn1  BIP  0/0/8  0.10  lx-amd64  {first}\n-----\n\
             b.q@gn1  BIP  0/1/8  0.10  lx-amd64  {second}\n  7 0.5 x@y user r 01/01/2026 10:00:00 1\n"
        );
        Queues::read(&output).unwrap()
    };
    let ours = Disabled {
        reason: format!("gpunode: {FAULT}"),
        queues: ["a.q@gn1".to_owned()].into(),
    };
    let none = Disabled::default();
    for (first, second, record, expected) in [
        ("a", "d", &none, [drain(), None]),
        ("d", "ad", &none, [None, None]),
        ("d", "d", &ours, [None, UNDRAIN]),
        ("d", "", &ours, [drain(), UNDRAIN]),
    ] {
        let node = read(first, second).state(record);
        assert!(!node.empty);
        assert_eq!(actions(Kind::GridEngine, &node, None), expected);
    }
    assert_eq!(Queues::read(""), None);
}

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
        wall: at(0),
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
