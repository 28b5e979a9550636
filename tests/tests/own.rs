//! A site's own tests, with shell programs that stand in for a workload.

#![allow(clippy::unwrap_used)]

mod rig;

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Child, Stdio},
};

use gpunode_core::{
    finding::Outcome::{self, Fail, Pass, Skipped, Unknown, Warn},
    report::{Report, Verdict},
    run::TestResult,
};
use gpunode_sim::{cpu_device::DeviceFault, node::SimNode, stage::eventually};
use gpunoded::platform::Platform;
use rig::{Rig, Run};
use rustix::process::{Pid, Signal, kill_process};

const FAULT: &str = "train-0000:3b:00";
/// Wrong on the third GPU, for as long as the file `broken` is there.
const WRONG_WHILE_BROKEN: &str = "[ $gpu = 2 -a -e $shared/broken ] && echo wrong; echo loss";
/// Notes its folder, its worker and a process that has left its session, and stays.
const LINGERS: &str = "setsid sleep 600 & echo $PWD $PPID $$ $! >$shared/.$gpu
    mv $shared/.$gpu $shared/started-$gpu; exec sleep 600";

fn shared(rig: &Rig) -> PathBuf {
    rig.node.path("/shared")
}

/// A table for `script`, which knows its `$gpu`, its `$run` there from 1, and a `$shared` folder.
fn table(rig: &Rig, name: &str, script: &str) -> String {
    let shared = shared(rig);
    fs::create_dir_all(&shared).unwrap();
    fs::set_permissions(&shared, fs::Permissions::from_mode(0o777)).unwrap();
    format!(
        "[tests.own.{name}]\ncommand = '''
shared={shared:?}; gpu=$(echo $CUDA_VISIBLE_DEVICES | cut -c8)
echo >>$shared/$CUDA_VISIBLE_DEVICES; run=$(wc -l <$shared/$CUDA_VISIBLE_DEVICES)
{script}\n'''\n"
    )
}

fn node(gpus: usize, script: &str) -> Rig {
    let rig = Rig::new(gpus);
    rig.configure(&table(&rig, "train", script));
    rig
}

fn broken_node(gpus: usize) -> Rig {
    let rig = node(gpus, WRONG_WHILE_BROKEN);
    fs::write(shared(&rig).join("broken"), "").unwrap();
    rig.drop_in("20-retest", "faults.wrong-answer = 'retest'")
        .unwrap();
    rig
}

fn mend(rig: &Rig) {
    fs::remove_file(shared(rig).join("broken")).unwrap();
}

fn diag(rig: &Rig, words: &str) -> Run {
    rig.ctl(&Vec::from_iter(
        ["diag", "--json"].into_iter().chain(words.split(' ')),
    ))
}

fn results<'a>(report: &'a Report, name: &str) -> Vec<&'a TestResult> {
    Vec::from_iter(
        report
            .tests
            .iter()
            .filter(|result| result.name.word() == name),
    )
}

fn outcomes(report: &Report) -> Vec<Outcome> {
    Vec::from_iter(results(report, "train").iter().map(|result| result.outcome))
}

fn faults(report: &Report) -> Vec<&str> {
    Vec::from_iter(report.faults.iter().map(|fault| fault.id.as_str()))
}

/// What `LINGERS` has noted.
struct Lingering {
    folder: PathBuf,
    worker: Pid,
    shell: Pid,
    escaped: Pid,
}

impl Lingering {
    fn on(rig: &Rig, gpu: usize) -> Self {
        let file = shared(rig).join(format!("started-{gpu}"));
        let note = eventually(|| fs::read_to_string(&file).ok()).unwrap();
        let words = Vec::from_iter(note.split_whitespace());
        let pid = |place: usize| Pid::from_raw(words[place].parse().unwrap()).unwrap();
        Self {
            folder: words[0].into(),
            worker: pid(1),
            shell: pid(2),
            escaped: pid(3),
        }
    }

    fn is_gone(&self) -> bool {
        !self.folder.exists() && !is_alive(self.shell) && !is_alive(self.escaped)
    }
}

fn is_alive(pid: Pid) -> bool {
    fs::read(format!("/proc/{}/cmdline", pid.as_raw_pid())).is_ok_and(|line| !line.is_empty())
}

fn start_diag(rig: &Rig) -> Child {
    let mut command = rig.command("ctl");
    command.args(["diag", "train", "--json"]);
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap()
}

fn report_of(diag: Child) -> Report {
    serde_json::from_slice(&diag.wait_with_output().unwrap().stdout).unwrap()
}

#[test]
fn equal_outputs_pass_with_their_digest_whatever_goes_to_standard_error() {
    let report = diag(&node(3, "printf abc; echo $$ >&2"), "TRAIN")
        .exits(0)
        .report();
    assert_eq!(outcomes(&report), [Pass; 3]);
    assert_eq!(
        report.tests[0].evidence["runs"][1]["sha256"],
        "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    );
    assert!(report.tests[0].detail.contains("as on 2 equal GPUs"));
}

#[test]
fn the_program_is_not_root_and_has_one_gpu_and_a_fresh_folder() {
    let script = r#"set -e; [ $(id -u) != 0 ]; [ "$HOME" = "$PWD" ]; [ -z "$(ls -A)" ]; touch used
        echo $CUDA_VISIBLE_DEVICES $SECRET >$shared/saw; echo $PWD >$shared/folder; echo loss"#;
    let rig = node(2, script);
    let mut command = rig.command("ctl");
    Run::of(
        command
            .args(["diag", "train", "--gpu", "1"])
            .env("SECRET", "x"),
    )
    .exits(0);
    let noted = |name| fs::read_to_string(shared(&rig).join(name)).unwrap();
    assert_eq!(noted("saw").trim(), SimNode::uuid(1));
    assert!(!Path::new(noted("folder").trim()).exists());
}

#[test]
fn one_byte_after_megabytes_fails_its_gpu_and_the_printed_command_replays_it() {
    let script = r"head -c 2000000 /dev/zero; [ $gpu = 2 ] && printf '\376' || printf '\377'";
    let rig = node(3, script);
    let report = diag(&rig, "train").exits(1).report();
    assert_eq!(outcomes(&report), [Pass, Pass, Fail]);
    assert_eq!(faults(&report), [FAULT]);
    let replay = report.tests[2].replay.as_deref().unwrap();
    let words = Vec::from_iter(replay.split(' ').skip(1));
    rig.ctl(&words).exits(1).says("a rerun confirms it");
}

#[test]
fn a_gpu_fails_if_it_alone_varies_or_crashes() {
    for (odd, says) in [
        ("echo $run", "differs from that of 2 equal GPUs"),
        (
            "echo CUDA error >&2 && exit 1",
            "(exit status: 1: CUDA error)",
        ),
    ] {
        let rig = node(3, &format!("[ $gpu = 2 ] && {odd}; echo loss"));
        assert_eq!(
            faults(&diag(&rig, "train").exits(1).says(says).report()),
            [FAULT]
        );
    }
}

#[test]
fn a_difference_that_proves_nothing_only_warns() {
    let cases: [(&str, &[Outcome], &str); 5] = [
        (
            "[ $gpu$run = 21 ] && echo wrong; echo loss",
            &[Pass, Pass, Warn],
            "not confirmed",
        ),
        ("echo $gpu $run", &[Warn; 3], "not deterministic"),
        (
            "echo $CUDA_VISIBLE_DEVICES",
            &[Warn; 3],
            "not deterministic",
        ),
        ("echo $gpu", &[Warn; 2], "no majority"),
        ("echo $run", &[Warn], "not deterministic"),
    ];
    for (script, expected, says) in cases {
        let report = diag(&node(expected.len(), script), "train")
            .exits(0)
            .says(says)
            .report();
        assert_eq!(outcomes(&report), expected, "{script}");
        assert_eq!(report.verdict, Verdict::Degraded, "{script}");
    }
}

#[test]
fn a_broken_program_neither_passes_nor_drains() {
    for (script, says) in [
        ("echo loss; kill -SEGV $$", "SIGSEGV"),
        ("echo loss; kill 0", "SIGTERM"),
        ("/no/such/program", "exit status: 127"),
        ("true", "printed nothing"),
        ("echo $(/no/such/program)", "printed nothing"),
    ] {
        let report = diag(&node(3, script), "train").exits(3).says(says).report();
        assert_eq!(outcomes(&report), [Unknown; 3], "{script}");
        assert!(report.faults.is_empty());
    }
}

#[test]
fn a_timeout_ends_every_process_of_the_program() {
    let rig = Rig::new(1);
    let script = format!("trap '' TERM; {LINGERS}");
    rig.configure(&(table(&rig, "train", &script) + "timeout = '3s'"));
    let report = diag(&rig, "train").exits(3).says("timed out").report();
    assert_eq!(outcomes(&report), [Unknown]);
    assert!(Lingering::on(&rig, 0).is_gone());
}

#[test]
fn other_models_and_mig_profiles_may_differ() {
    let script = "case $CUDA_VISIBLE_DEVICES in
        GPU-5102*) echo a100;; GPU*) echo h100;; MIG-51030003*) echo 3g;; MIG-51030002*) echo wrong;; *) echo 1g;;
    esac";
    let rig = node(4, script);
    rig.node.set_reading(2, "name", "Simulated A100").unwrap();
    let instances = rig.node.enable_mig(3, 4).unwrap();
    rig.node.set_mig_profile(3, 3, "3g.40gb").unwrap();
    let report = diag(&rig, "train").exits(1).report();
    assert_eq!(
        outcomes(&report),
        [Pass, Pass, Pass, Pass, Pass, Fail, Pass]
    );
    assert_eq!(report.tests[5].instance.as_ref(), Some(&instances[2]));
}

#[test]
fn a_busy_gpu_and_one_that_has_just_failed_are_left_alone() {
    let rig = node(3, "echo loss");
    rig.node.make_busy(0).unwrap();
    rig.node.plant(1, DeviceFault::WrongBit(2)).unwrap();
    let report = diag(&rig, "gemm-fp64 train").exits(1).report();
    assert_eq!(outcomes(&report), [Skipped, Skipped, Pass]);
    let ran_on = |gpu| shared(&rig).join(SimNode::uuid(gpu)).exists();
    assert_eq!([0, 1, 2].map(ran_on), [false, false, true]);
}

#[test]
fn the_programs_own_processes_on_the_gpu_are_no_strangers() {
    let rig = Rig::new(1);
    let listed = rig.node.path("/sim/gpus/0/compute-processes");
    let proc = rig.node.path("/proc");
    let script = format!(
        "sleep 600 & cd {proc:?}; mkdir $$ $!; echo $$ $! >{listed:?}
        sleep 1; : >{listed:?}; rmdir $$ $!; echo loss"
    );
    rig.configure(&table(&rig, "train", &script));
    for path in [listed, proc] {
        fs::set_permissions(path, fs::Permissions::from_mode(0o777)).unwrap();
    }
    assert_eq!(outcomes(&diag(&rig, "train").exits(0).report()), [Pass]);
}

#[test]
fn it_yields_to_a_batch_job_a_stranger_and_ctrl_c() {
    let rig = node(3, LINGERS);
    let usual = "[scheduler]\ngpu-order = 'pci'\nyield-timeout = '2m'";
    rig.drop_in("20-scheduler", usual).unwrap();
    let _daemon = rig.start();
    let diag = start_diag(&rig);
    let programs = [0, 1, 2].map(|gpu| Lingering::on(&rig, gpu));

    let batch_job = [("SLURM_JOB_ID", "7"), ("SLURM_JOB_GPUS", "0")];
    Run::of(
        rig.command("ctl")
            .args(["hook", "slurm-prolog"])
            .envs(batch_job),
    )
    .exits(0);
    assert!(programs[0].is_gone() && is_alive(programs[1].shell));

    rig.node.make_busy(1).unwrap();
    assert!(eventually(|| programs[1].is_gone().then_some(())).is_some());
    assert!(is_alive(programs[2].shell));

    kill_process(Pid::from_child(&diag), Signal::INT).unwrap();
    let report = report_of(diag);
    assert!(programs[2].is_gone() && report.cut_short);
    assert_eq!(outcomes(&report), [Skipped; 3]);
    assert!(report.tests.iter().all(|result| result.interrupted));
    assert_eq!(rig.status().verdict, Verdict::Healthy);
}

#[test]
fn nothing_outlives_a_killed_supervisor() {
    let rig = node(1, LINGERS);
    let mut diag = start_diag(&rig);
    let program = Lingering::on(&rig, 0);
    diag.kill().unwrap();
    diag.wait().unwrap();
    assert!(eventually(|| program.is_gone().then_some(())).is_some());
}

#[test]
fn a_killed_worker_takes_the_program_with_it_and_blames_no_gpu() {
    let rig = node(1, &LINGERS.replace("setsid ", ""));
    let diag = start_diag(&rig);
    let program = Lingering::on(&rig, 0);
    kill_process(program.worker, Signal::KILL).unwrap();
    assert_eq!(outcomes(&report_of(diag)), [Unknown]);
    assert!(eventually(|| program.is_gone().then_some(())).is_some());
}

#[test]
fn standard_runs_every_own_test_and_quick_none() {
    let rig = Rig::new(1);
    rig.configure(&(table(&rig, "train", "echo loss") + &table(&rig, "Infer_1", "echo logits")));
    let count = |what| {
        let report = diag(&rig, what).exits(0).report();
        ["train", "Infer_1"].map(|name| results(&report, name).len())
    };
    assert_eq!(count("quick"), [0, 0]);
    assert_eq!(count("infer-1"), [0, 1]);
    assert_eq!(count("standard train"), [1, 1]);
    assert_eq!(count("burn-in --duration 1s"), [1, 1]);
}

#[test]
fn a_wrong_name_is_a_usage_error_that_lists_the_right_ones() {
    let rig = node(1, "echo loss");
    for word in ["trian", "train!"] {
        diag(&rig, word)
            .exits(2)
            .says("gemm-fp64")
            .says("standard")
            .says("own: train");
    }
    let _daemon = rig.start();
    // The daemon goes by the config that it has loaded.
    rig.drop_in("60-later", table(&rig, "later", "echo loss"))
        .unwrap();
    diag(&rig, "later").exits(2).says("own: train");

    for (toml, says) in [
        (
            "[jobs.quick]\ntests = ['trian']",
            "60-later.toml:2: jobs.quick.tests: \"trian\" is not one of",
        ),
        (
            "[tests.own.memory]\ncommand = 'x'",
            "60-later.toml:1: tests.own.memory: this name is",
        ),
        (
            "[tests.own.'a;b']\ncommand = 'x'",
            "60-later.toml:1: tests.own.a;b: a name is",
        ),
    ] {
        rig.drop_in("60-later", toml).unwrap();
        rig.ctl(&["config", "check"]).exits(2).says(says);
    }
}

#[test]
fn only_a_pass_of_the_same_test_beside_an_equal_clears_the_fault() {
    let rig = broken_node(3);
    rig.drop_in("60-other", table(&rig, "other", "echo logits"))
        .unwrap();
    let _daemon = rig.start();
    diag(&rig, "train").exits(1);
    for words in ["train --gpu 2", "other"] {
        diag(&rig, words).exits(1);
        assert_eq!(faults(&rig.status()), [FAULT], "{words}");
    }
    assert_eq!(outcomes(&rig.status()), [Pass, Pass, Fail]);
    mend(&rig);
    diag(&rig, "train --gpu 1,2").exits(0);
    assert_eq!(rig.status().verdict, Verdict::Healthy);
}

#[test]
fn two_gpus_that_are_wrong_alike_do_not_clear_each_other() {
    let rig = node(5, "[ $gpu -ge 3 ] && echo wrong; echo loss");
    let _daemon = rig.start();
    assert_eq!(diag(&rig, "train").exits(1).report().faults.len(), 2);
    assert_eq!(
        diag(&rig, "train --gpu 3,4").exits(1).report().faults.len(),
        2
    );
}

#[test]
fn a_fault_stands_when_its_last_equal_has_gone() {
    let rig = broken_node(3);
    let _daemon = rig.start();
    diag(&rig, "train").exits(1);
    for gpu in 0..2 {
        rig.node.enable_mig(gpu, 2).unwrap();
    }
    let run = diag(&rig, "train")
        .exits(1)
        .says(&format!("gpunodectl clear {FAULT}"));
    assert_eq!(outcomes(&run.report()), [Pass; 5]);
    assert_eq!(faults(&rig.status()), [FAULT]);
}

#[test]
fn the_schedule_finds_the_fault_and_the_retest_ends_it() {
    let rig = broken_node(3);
    let schedule = "faults = { retest-after = '1s', repeat-limit = 100 }
        schedule.needs-prolog = false
        jobs.site = { tests = ['train'], at-boot = true }";
    rig.drop_in("60-schedule", schedule).unwrap();
    let _daemon = rig.start();
    rig.wait_for("the fault", |report| faults(report) == [FAULT]);
    mend(&rig);
    rig.wait_for_verdict(Verdict::Healthy);
    rig.wait_for_log("its retest passed");
}

#[test]
fn a_broken_program_in_the_boot_test_leaves_the_node_unknown_and_goes_with_its_table() {
    let rig = node(1, "/no/such/program");
    let entry = "jobs.site = { tests = ['train'], at-boot = true }";
    rig.drop_in("60-entry", entry).unwrap();
    let daemon = rig.start();
    assert_eq!(outcomes(&rig.wait_for_verdict(Verdict::Unknown)), [Unknown]);
    Run::of(
        rig.command("ctl")
            .args(["hook", "slurm-prolog"])
            .env("SLURM_JOB_ID", "7"),
    )
    .exits(0);

    rig.drop_in("60-entry", "").unwrap();
    rig.configure("");
    daemon.signal(Signal::HUP).unwrap();
    assert_eq!(rig.wait_for_verdict(Verdict::Healthy).tests, []);
}

#[test]
fn a_fault_and_its_reports_outlive_the_table() {
    let rig = broken_node(3);
    let daemon = rig.start();
    let saved = rig.node.path("/report.json");
    fs::write(&saved, diag(&rig, "train").exits(1).stdout).unwrap();
    daemon.end(Signal::TERM).unwrap();
    rig.configure("");
    let _daemon = rig.start();

    let saved = saved.to_str().unwrap();
    rig.ctl(&["compare", saved])
        .exits(1)
        .says("train 0000:3b:00");
    let page = rig.node.path("/report.html");
    rig.ctl(&["report", saved, "--html", page.to_str().unwrap()])
        .exits(0);
    assert!(fs::read_to_string(page).unwrap().contains("<th>train</th>"));
    rig.ctl(&["metrics"])
        .exits(0)
        .says(r#"outcome="fail",pci="0000:3b:00.0",test="train""#);

    let advice = format!("no longer has tests.own.train, so only by gpunodectl clear {FAULT}");
    rig.ctl(&["status"]).exits(1).says(&advice);
    assert!(!rig.ctl(&["jobs"]).exits(0).stdout.contains("train"));
    rig.ctl(&["clear", FAULT]).exits(0);
    rig.wait_for_verdict(Verdict::Healthy);
}
