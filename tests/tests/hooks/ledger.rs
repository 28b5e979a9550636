//! The ledger, and what `trace` and `suspect` make of it.

use std::{fs, thread, time::Duration};

use gpunode_core::{
    ledger::{Card, Ending, Entry, JOBS_KEPT, Job, Served},
    report::Verdict,
    scheduler::Kind,
};
use gpunode_sim::{cpu_device::DeviceFault, node::SimNode, stage::eventually};
use gpunoded::{Ledger, platform::Platform};
use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::{
    NOBODY,
    batch::{BAD_SM, Cluster},
    rig::Run,
};

const EVERY_JOB: &str = "jobs.after-job.min-gap = '0s'";

fn ids(served: &Value) -> Vec<&str> {
    served["jobs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|row| row["job"].as_str().unwrap())
        .collect()
}

#[test]
fn an_xid_48_is_traced_to_its_job_whose_id_but_not_user_is_in_the_fault() {
    let node = Cluster::new(2, EVERY_JOB);
    node.start_job("88121", "1");
    node.start_job("88122", "0");
    node.trace("88122");
    node.node
        .log_xid(1, 48, "An uncorrectable double bit error")
        .unwrap();
    assert_eq!(
        node.wait_for_verdict(Verdict::Drained).faults[0]
            .struck
            .jobs,
        ["88121"]
    );
    node.end_job("88121", 1);
    node.end_job("88122", 0);
    let trace = node.trace("88121");
    assert_eq!(
        (
            &trace["conclusion"],
            &trace["user"],
            &trace["gpus"][0]["index"]
        ),
        (&json!("hardware"), &json!("user65534"), &json!(1))
    );
    node.ctl(&["trace", "--job", "88121"])
        .exits(0)
        .says("GPU 1: Xid 48: uncorrectable memory error");
    assert_eq!(node.conclusion("88122"), "clean");

    node.ctl(&["events"]).says("during batch job 88121");
    for public in [
        node.ctl(&["events", "--json"]).stdout,
        node.ctl(&["status", "--json"]).stdout,
        node.daemon_log(),
    ] {
        assert!(!public.contains("user65534"), "{public}");
    }
}

#[test]
fn nodes_that_saw_no_trouble_or_never_had_the_job_say_the_same() {
    let texts = |gpus| {
        let node = Cluster::new(2, EVERY_JOB);
        node.job("7", gpus, 0);
        [
            node.ctl(&["trace", "--job", "7"])
                .exits(0)
                .says("clean")
                .stdout,
            node.ctl(&["trace", "--job", "8"])
                .exits(3)
                .says("did not run")
                .stdout,
        ]
    };
    assert_eq!(texts("0"), texts("1"));
}

#[test]
fn where_claims_overlap_a_record_goes_by_its_pid_or_to_nobody() {
    let node = Cluster::new(1, EVERY_JOB);
    let round = |first: &str, second: &str, owner: Option<&str>| {
        node.start_job(first, "0");
        node.start_job(second, "0");
        node.trace(second);
        let pid = node.node.start_process("python3", &[]).unwrap();
        node.node.set_user(pid, NOBODY).unwrap();
        let environment = owner.map_or(String::new(), |job| format!("A=b\0SLURM_JOB_ID={job}\0"));
        node.node
            .write(&format!("/proc/{pid}/environ"), environment)
            .unwrap();
        node.node
            .log_xid(0, 31, &format!("pid={pid}, name=python3, MMU Fault"))
            .unwrap();
        node.wait_for("the record", |_| {
            node.events()
                .iter()
                .any(|entry| entry.message.contains(&pid.to_string()))
        });
        node.end_job(first, 0);
        node.end_job(second, 0);
        [node.conclusion(first), node.conclusion(second)]
    };
    assert_eq!(round("1", "2", Some("2")), ["clean", "application"]);
    assert_eq!(round("3", "4", None), ["unknown", "unknown"]);
}

#[test]
fn counters_and_slowdowns_are_evidence_but_no_verdict() {
    let node = Cluster::new(
        1,
        &format!("{EVERY_JOB}\nmonitor = {{ interval = '300ms', confirmations = 100 }}"),
    );
    node.start_job("1", "0");
    node.trace("1");
    node.node.set_reading(0, "ecc-corrected", 3).unwrap();
    node.node.set_reading(0, "throttle-reasons", 0x20).unwrap();
    node.wait_for("a poll", |report| {
        report.gpus[0].readings.clock_reasons == Some(0x20)
    });
    node.node.set_reading(0, "throttle-reasons", 0).unwrap();
    node.end_job("1", 0);
    node.ctl(&["trace", "--job", "1"])
        .says("Job 1: clean")
        .says("a memory error was corrected (3 times)")
        .says("lowered its clocks for heat");
}

#[test]
fn what_happens_while_the_daemon_is_down_is_caught_up_on_and_the_gap_is_said() {
    let mut node = Cluster::new(1, EVERY_JOB);
    node.start_job("1", "0");
    node.stop(Signal::TERM);
    node.end_job("1", 0);
    node.start_job("2", "0");
    node.node
        .log_xid(0, 31, "pid=5, name=a, MMU Fault")
        .unwrap();
    thread::sleep(Duration::from_millis(1100));
    node.end_job("2", 1);
    node.start();
    node.wait_for_conclusion("1", "clean");
    node.ctl(&["trace", "--job", "2"])
        .says("Job 2: application")
        .says("gpunode was not watching for");
}

#[test]
fn a_requeued_job_has_a_trace_for_each_stay_and_one_that_a_reboot_ended_is_unknown() {
    let mut node = Cluster::new(1, EVERY_JOB);
    node.start_job("1", "0");
    node.trace("1");
    node.stop(Signal::KILL);
    node.node.reboot().unwrap();
    node.start();
    node.wait_for_verdict(Verdict::Healthy);
    node.job("1", "0", 0);
    let trace = node.trace("1");
    let earlier = &trace["earlier"][0];
    assert_eq!(
        [
            &trace["conclusion"],
            &earlier["conclusion"],
            &earlier["ending"]
        ],
        ["clean", "unknown", "reboot"]
    );
}

#[test]
fn pbs_lsf_and_grid_engine_feed_it_and_their_arrays_tasks_stay_apart() {
    let node = Cluster::new(1, "");
    node.node
        .write("/spool/usage", "wait_status=2\nexit_status=3\n")
        .unwrap();
    let spool = node.node.path("/spool");
    let (pbs, lsf, grid) = (
        ["pbs", "pbs-epilog"],
        ["lsf", "lsf-epilog"],
        ["grid-engine-prolog", "grid-engine-epilog"],
    );
    for (hooks, variables, id, ending) in [
        (
            pbs,
            &[
                ("PBS_JOBID", "5[1].head"),
                ("PBS_O_LOGNAME", "nobody"),
                ("PBS_EXIT_STATUS", "0"),
            ][..],
            "5[1]",
            0,
        ),
        (
            pbs,
            &[
                ("PBS_JOBID", "5[2].head"),
                ("PBS_O_LOGNAME", "nobody"),
                ("PBS_EXIT_STATUS", "2"),
            ],
            "5[2].head",
            2,
        ),
        (
            lsf,
            &[
                ("LSB_JOBID", "6"),
                ("LSB_JOBINDEX", "4"),
                ("LSFUSER", "nobody"),
                ("LSB_JOBEXIT_STAT", "256"),
            ],
            "6[4]",
            1,
        ),
        (
            grid,
            &[
                ("JOB_ID", "7"),
                ("SGE_TASK_ID", "2"),
                ("USER", "nobody"),
                ("SGE_JOB_SPOOL_DIR", spool.to_str().unwrap()),
            ],
            "7.2",
            3,
        ),
    ] {
        hooks
            .iter()
            .for_each(|hook| _ = node.hook_with(hook, variables).exits(0));
        eventually(|| node.trace(id)["end"].as_str().map(drop)).unwrap();
        let trace = node.trace(id);
        assert_eq!(
            (&trace["user"], &trace["ending"]["exit"], &trace["earlier"]),
            (&json!("nobody"), &json!(ending), &json!([]))
        );
    }
    assert_eq!(node.trace("5")["earlier"][0]["job"], "5[1].head");
}

#[test]
fn a_wrong_answer_casts_doubt_on_every_job_since_that_test_last_passed() {
    let node = Cluster::new(1, EVERY_JOB);
    node.job("1", "0", 0);
    node.ctl(&["diag", "gemm-fp64"]).exits(0);
    node.node.plant(0, DeviceFault::WrongBit(3)).unwrap();
    node.job("2", "0", 0);
    node.job("3", "0", 0);
    let served = || {
        node.ctl(&["trace", "--gpu", "0", "--json"])
            .exits(0)
            .json::<Value>()
    };
    assert_eq!(
        (node.conclusion("2"), ids(&served())),
        (json!("clean"), vec![])
    );

    node.ctl(&["diag", "gemm-fp64"]).exits(1);
    assert_eq!(ids(&served()), ["2", "3"]);
    assert_eq!(
        ["1", "2", "3"].map(|job| node.conclusion(job)),
        ["clean", "unknown", "unknown"]
    );
    node.wait_for("the jobs", |report| {
        report.faults[0].struck.jobs == ["2", "3"]
    });
    let report = node.node.path("/report.json");
    fs::write(&report, node.ctl(&["status", "--json"]).stdout).unwrap();
    node.ctl(&["report", report.to_str().unwrap(), "--html", "-"])
        .says("batch jobs 2, 3");
    let bundle = node.node.path("/bundle.tar.gz");
    node.ctl(&["bundle", "--output", bundle.to_str().unwrap()])
        .exits(0);
    let summary = Run::of(std::process::Command::new("tar").args([
        "-xzOf",
        bundle.to_str().unwrap(),
        "--wildcards",
        "*/summary.txt",
    ]));
    summary.says("batch jobs 2, 3");
}

#[test]
fn a_diag_that_fails_inside_a_job_has_the_daemon_see_for_itself_in_the_epilog() {
    let node = Cluster::new(2, "");
    node.start_job("1", "1");
    node.trace("1");
    node.node.plant(1, DeviceFault::WrongBit(3)).unwrap();
    let mut diag = node.command("ctl");
    diag.args(["diag", "gemm-fp64"])
        .env("SLURM_JOB_ID", "1")
        .env("CUDA_VISIBLE_DEVICES", SimNode::uuid(1));
    Run::of(&mut diag)
        .exits(1)
        .says("GPU 1 gets the test quick gemm-fp64 when its job has ended");
    assert_eq!(node.status().verdict, Verdict::Healthy);
    node.end_job("1", 0);
    node.slurm_prolog("2", "1")
        .exits(1)
        .says("gemm-fp64 0000:2a:00");
}

#[test]
fn an_operator_may_suspect_any_gpu_and_an_idle_one_is_tested_at_once() {
    let node = Cluster::new(2, "");
    node.ctl(&["suspect", "--gpu", "1", "--reason", " "])
        .exits(2);
    node.ctl(&["suspect", "--gpu", "9", "--reason", "odd"])
        .exits(2);
    node.node.plant(1, BAD_SM).unwrap();
    node.ctl(&["suspect", "--gpu", "1", "--reason", "odd"])
        .exits(0)
        .says("as soon as it is idle");
    assert_eq!(
        node.wait_for_verdict(Verdict::Drained).faults[0].id,
        "sm-0000:2a:00"
    );
}

#[test]
#[ignore = "needs root"]
fn a_user_sees_and_suspects_only_their_own() {
    let node = Cluster::new(2, "");
    node.start_job("1", "0");
    node.start_job_of(1234, "2", "1");
    node.trace("2");
    let as_user = |words: &[&str]| node.ctl_as_nobody(words);
    as_user(&["trace", "--job", "1"]).exits(0);
    let hidden = as_user(&["trace", "--job", "2"]).exits(3).stdout;
    assert_eq!(
        hidden.replace('2', "3"),
        as_user(&["trace", "--job", "3"]).exits(3).stdout
    );
    assert_eq!(
        ids(&as_user(&["trace", "--gpu", "1", "--json"]).json()),
        [""; 0]
    );
    as_user(&["suspect", "--gpu", "1", "--reason", "NaN"])
        .exits(1)
        .says("it has 0");

    as_user(&["suspect", "--reason", "NaN\nin step 7"])
        .exits(0)
        .says("GPU 0 gets the test quick when its job has ended");
    node.start_job_of(1234, "3", "1");
    assert_eq!(node.status().reason, "2 GPUs, all checks passed");
    assert!(node.is_tested_by(0, || node.end_job("1", 0)));
    node.ctl(&["trace", "--job", "1"])
        .says("Job 1: clean")
        .says("NaN in step 7");

    node.end_job("2", 1);
    node.wait_for("the end", |_| node.trace("2")["end"].is_string());
    assert!(!as_user(&["events", "--json"]).stdout.contains("batch_jobs"));
    node.ctl(&["events", "--json"])
        .says(r#""batch_jobs":{"failed_jobs":1,"jobs":2,"users":2,"users_with_failed_jobs":1}"#);
}

#[test]
fn a_job_that_the_hardware_broke_gets_one_comment_also_after_its_end() {
    let node = Cluster::new(2, EVERY_JOB);
    node.install("squeue", r#"echo "7|1_2|other task"; echo "$4|$4|(null)""#);
    node.install(
        "scontrol",
        r#"[ "$2" = JobId=1 ] && echo "scontrol $*" >>calls"#,
    );
    let folder = node.install("sacctmgr", r#"echo "sacctmgr $*" >>calls"#);
    node.configure(&format!(
        "{EVERY_JOB}\nscheduler = {{ comment-on-jobs = true, bin-dir = {folder:?} }}"
    ));
    let mut node = node;
    node.restart(Signal::TERM);
    node.start_job("1", "0");
    node.start_job("2", "1");
    node.trace("2");
    node.node
        .log_xid(0, 48, "An uncorrectable double bit error")
        .unwrap();
    node.node
        .log_xid(0, 79, "GPU has fallen off the bus")
        .unwrap();
    node.wait_for_verdict(Verdict::Drained);
    node.node.plant(1, BAD_SM).unwrap();
    node.end_job("2", 0);
    let calls =
        eventually(|| Some(node.text_of("/sim/calls")).filter(|calls| calls.contains("sacctmgr")))
            .unwrap();
    let calls = Vec::from_iter(calls.lines());
    assert_eq!(calls.len(), 2, "{calls:#?}");
    assert!(calls[0].starts_with("scontrol update JobId=1 AdminComment=gpunode: hardware fault on simulated-node GPU 0: Xid 48"), "{calls:#?}");
    assert!(
        calls[1].contains("where JobId=2 set AdminComment=gpunode: hardware fault"),
        "{calls:#?}"
    );
}

#[test]
fn a_damaged_ledger_is_set_aside_and_drains_nothing() {
    let mut node = Cluster::new(1, EVERY_JOB);
    node.stop(Signal::TERM);
    fs::write(
        node.paths.state_dir.join("ledger.db"),
        "noise ".repeat(1000),
    )
    .unwrap();
    node.start();
    node.job("1", "0", 0);
    node.job("2", "0", 0);
    assert_eq!(
        (node.conclusion("2"), node.status().verdict),
        (json!("clean"), Verdict::Healthy)
    );
    let mut files = node.paths.state_dir.read_dir().unwrap().flatten();
    assert!(files.any(|file| {
        file.file_name()
            .to_string_lossy()
            .starts_with("ledger.db.set-aside")
    }));
}

#[test]
fn the_ledger_keeps_90_days_and_its_count_and_whatever_still_runs() {
    let folder = tempfile::tempdir().unwrap();
    let mut ledger = Ledger::open(&folder.path().join("ledger.db")).unwrap();
    let now: Timestamp = "2026-06-01T00:00:00Z".parse().unwrap();
    let job = |id: &str, hours_ago: i64, has_ended: bool| {
        let start = now - SignedDuration::from_hours(hours_ago);
        Entry::Job(Job {
            scheduler: Kind::Slurm,
            id: id.into(),
            array_task: None,
            restarts: None,
            user: None,
            uid: None,
            gpus: vec![Card {
                index: 0,
                pci: SimNode::pci(0),
                uuid: "GPU-0".into(),
            }],
            start,
            end: has_ended.then_some(start),
            ending: Ending::Untold,
        })
    };
    let kept = |ledger: &mut Ledger| {
        ledger.trim(now).unwrap();
        let served = ledger
            .served(
                Served {
                    gpu: "GPU-0".into(),
                    ..Served::default()
                },
                None,
                10,
            )
            .unwrap();
        Vec::from_iter(served.jobs.into_iter().map(|row| row.job))
    };
    ledger
        .write(&[
            job("running", 2400, false),
            job("old", 91 * 24, true),
            job("recent", 89 * 24, true),
        ])
        .unwrap();
    assert_eq!(kept(&mut ledger), ["running", "recent"]);

    let crowd = format!(
        "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < {JOBS_KEPT} - 1)
         INSERT INTO jobs SELECT NULL, i, {0}, {0}, i, i, NULL, NULL, 0, 0, '' FROM n",
        now.as_microsecond()
    );
    rusqlite::Connection::open(folder.path().join("ledger.db"))
        .unwrap()
        .execute(&crowd, [])
        .unwrap();
    assert_eq!(kept(&mut ledger), ["running"]);
}
