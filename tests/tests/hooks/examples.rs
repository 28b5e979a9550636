//! The examples under config/ whose callers cannot be installed, run as those callers would.

use std::{fs, path::Path, process::Command};

use gpunode_core::scheduler::Hook;
use gpunode_sim::node::NODE_VARIABLE;
use gpunoded::platform::Platform;

use crate::{
    SIMULATOR,
    rig::{Rig, Run},
};

const PBS_MODULE: &str = r#"import os, sys, types
EXECJOB_BEGIN, EXECJOB_END, LOG_WARNING = "begin", "end", 0
def logmsg(level, text): print("log:", text)
def end(*words): print(*words); sys.exit()
def event():
    return types.SimpleNamespace(
        type=os.environ["EVENT"], job=types.SimpleNamespace(id="7.head", euser="nobody", Exit_status=2, rerun=lambda: print("rerun")),
        accept=lambda: end("accept"), reject=lambda why: end("reject:", why))
"#;

/// The example, pointed at hooks that run on the simulated node.
fn example(rig: &Rig, name: &str) -> String {
    let root = rig.node.root();
    let mut folder = Default::default();
    for hook in Hook::ALL {
        let script = format!("{NODE_VARIABLE}={root:?} exec {SIMULATOR:?} ctl hook {hook}");
        folder = rig.install(&format!("gpunode-hook-{hook}"), &script);
    }
    let examples = Path::new(env!("CARGO_MANIFEST_DIR")).join("../config");
    let text = fs::read_to_string(examples.join(name)).unwrap();
    text.replace("/usr/lib/gpunode", folder.to_str().unwrap())
}

fn bash(script: &str) -> Command {
    let mut command = Command::new("bash");
    command.args(["-c", script]);
    command
}

#[test]
#[ignore = "needs python3"]
fn the_pbs_hook_claims_releases_and_sends_a_refused_job_back() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let script = example(&rig, "pbs/gpunode_hook.py");
    rig.node.write("/sim/pbs.py", PBS_MODULE).unwrap();
    let event = |kind: &str| {
        let mut python = Command::new("python3");
        python.current_dir(rig.node.path("/sim")).env("EVENT", kind);
        Run::of(python.args(["-c", &script])).exits(0).stdout
    };

    assert_eq!(event("begin"), "accept\n");
    rig.ctl(&["diag", "sm"]).exits(3).says("pbs job 7_head");
    assert_eq!(event("end"), "accept\n");
    rig.ctl(&["diag", "sm"]).exits(0);
    rig.ctl(&["trace", "--job", "7", "--verbose"])
        .says("user nobody")
        .says("exit status 2");

    rig.ctl(&["drain", "--reason", "fan é"]).exits(0);
    assert!(event("begin").starts_with("rerun\nreject: gpunode: fan é"));
    rig.node.remove("/sim/bin").unwrap();
    assert!(event("begin").ends_with("\naccept\n"));
}

#[test]
fn the_lsf_queue_lines_claim_release_and_refuse() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let queue = example(&rig, "lsf/lsb.queues");
    let run = |key: &str| {
        let line = queue.lines().find_map(|line| line.strip_prefix(key));
        Run::of(bash(line.unwrap()).envs([("LSB_JOBID", "7"), ("LSB_JOBINDEX", "2")]))
    };
    run("HOST_PRE_EXEC =").exits(0);
    rig.ctl(&["diag", "sm"]).exits(3).says("lsf job 7_2");
    run("HOST_POST_EXEC =").exits(0);
    rig.ctl(&["diag", "sm"]).exits(0);
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    run("HOST_PRE_EXEC =").exits(1);
}

#[test]
fn the_nhc_check_dies_only_for_a_verdict() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let check = example(&rig, "nhc/gpunode.nhc");
    let script = format!("die() {{ echo \"die $*\"; }}\n{check}\ncheck_gpunode");
    assert_eq!(Run::of(&mut bash(&script)).exits(0).stdout, "");
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    Run::of(&mut bash(&script))
        .exits(1)
        .says("die 1 gpunode: fan");
    rig.node.remove("/sim/bin").unwrap();
    assert_eq!(Run::of(&mut bash(&script)).exits(0).stdout, "");
}

#[test]
fn a_reason_stays_text_when_nhc_evaluates_it_between_quotes() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let check = example(&rig, "nhc/gpunode.nhc");
    let reason = r#"GPU 3's '$(touch a)' "`touch b`" $HOME; touch c \"#;
    rig.ctl(&["drain", "--reason", reason]).exits(0);
    let folder = rig.node.path("/sim/nhc");
    fs::create_dir(&folder).unwrap();
    for quote in ["'", "\""] {
        let die = r#"die() { eval "printf '<%s>' $QUOTE$2$QUOTE"; }"#;
        let mut nhc = bash(&format!("{die}\n{check}\ncheck_gpunode"));
        Run::of(nhc.env("QUOTE", quote).current_dir(&folder))
            .exits(1)
            .says("<gpunode: GPU 3’s ’_(touch a)’ ”’touch b’” _HOME; touch c / (by ");
    }
    assert_eq!(fs::read_dir(folder).unwrap().count(), 0);
}

#[test]
fn the_npd_and_nagios_examples_name_their_hooks() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    let monitor = example(&rig, "npd/gpunode-monitor.json");
    let monitor: serde_json::Value = serde_json::from_str(&monitor).unwrap();
    let rule = &monitor["rules"][0];
    assert_eq!(rule["condition"], monitor["conditions"][0]["type"]);
    Run::of(&mut bash(rule["path"].as_str().unwrap())).exits(1);

    let nrpe = example(&rig, "nagios/nrpe.cfg");
    Run::of(&mut bash(nrpe.split_once("]=").unwrap().1)).exits(2);
}

#[test]
fn each_schedulers_drop_in_is_a_valid_config() {
    let rig = Rig::new(1);
    for kind in ["slurm", "pbs", "lsf", "grid-engine"] {
        rig.configure(&example(&rig, &format!("{kind}/scheduler.toml")));
        rig.ctl(&["config", "show"])
            .exits(0)
            .says(&format!("\"{kind}\""));
    }
}
