//! What each hook says while the daemon runs.

use std::{
    fs,
    io::{BufRead, BufReader, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::{ExitCode, Stdio},
    sync::Arc,
};

use gpunode_core::{report::Verdict, scheduler::Hook};
use gpunode_sim::stage::Daemon;

use crate::{SIMULATOR, rig::Rig};

const ONE_SHOT: [&str; 9] = [
    "slurm-prolog",
    "slurm-health",
    "pbs",
    "lsf",
    "nhc",
    "grid-engine-prolog",
    "htcondor",
    "npd",
    "nagios",
];
const EPILOGS: [&str; 4] = [
    "slurm-epilog",
    "pbs-epilog",
    "lsf-epilog",
    "grid-engine-epilog",
];

/// A daemon that polls only when asked to, with a site check whose status the test chooses.
fn start_with_site_check(rig: &Rig) -> Daemon {
    let folder = rig.install("site-check", "exit \"$(cat site-status)\"");
    rig.node.write("/sim/site-status", 0).unwrap();
    let command = folder.join("site-check");
    let toml = format!("[monitor]\ninterval = '1d'\nsite-checks.own.command = {command:?}");
    rig.drop_in("20-site", toml).unwrap();
    rig.start()
}

fn bring_about(rig: &Rig, verdict: Verdict) {
    let status = Verdict::ALL.iter().position(|&each| each == verdict);
    rig.node.write("/sim/site-status", status.unwrap()).unwrap();
    rig.wait_for(verdict.word(), |report| {
        // Only an epilog's request for a fresh look makes this daemon notice.
        rig.hook("slurm-epilog").exits(0);
        report.verdict == verdict
    });
}

fn statuses(rig: &Rig) -> [i32; 9] {
    for epilog in EPILOGS {
        assert_eq!(rig.hook(epilog).exits(0).stdout, "");
    }
    ONE_SHOT.map(|kind| {
        let run = rig.hook(kind);
        assert_eq!(run.stderr, "", "{kind}");
        run.code
    })
}

#[test]
fn each_hook_gives_its_callers_status_for_each_verdict() {
    let rig = Rig::new(1);
    let _daemon = start_with_site_check(&rig);
    for (verdict, expected, admits) in [
        (Verdict::Healthy, [0, 0, 0, 0, 0, 0, 0, 0, 0], true),
        (Verdict::Degraded, [0, 0, 0, 0, 0, 0, 0, 0, 1], true),
        (Verdict::Unknown, [0, 0, 0, 0, 0, 0, 0, 3, 3], true),
        (Verdict::Drained, [1, 1, 1, 1, 1, 99, 0, 1, 2], false),
    ] {
        bring_about(&rig, verdict);
        assert_eq!(statuses(&rig), expected, "{verdict}");
        rig.hook("htcondor")
            .says(&format!("GpunodeAdmit = {admits}\n"))
            .says(&format!("GpunodeVerdict = \"{verdict}\"\n"));
        // This would land in the job's own output.
        assert_eq!(rig.hook("grid-engine-prolog").stdout.is_empty(), admits);
    }
}

#[test]
fn an_unknown_node_admits_and_logs_unless_the_site_says_refuse() {
    let rig = Rig::new(1);
    let _daemon = start_with_site_check(&rig);
    let syslog = rig.syslog();
    rig.slurm_prolog("6", "0").exits(0);
    assert_eq!(syslog(), "");

    bring_about(&rig, Verdict::Unknown);
    rig.slurm_prolog("7", "0").exits(0);
    assert!(syslog().contains("admitted job 7: gpunode: unknown: site-own"));

    rig.configure("scheduler.on-unknown = 'refuse'");
    rig.slurm_prolog("8", "0").exits(1);
    assert!(syslog().contains("refused job 8: gpunode: unknown: site-own"));
    assert_eq!(statuses(&rig), [1, 1, 1, 1, 1, 99, 0, 1, 3]);
    rig.hook("htcondor").says("GpunodeAdmit = false");
}

#[test]
fn a_long_and_unruly_reason_stays_within_each_callers_format() {
    let rig = Rig::new(8);
    let _daemon = rig.start();
    let reason = format!("fan \"B\" | x=1\nSTART = true\\ {}", "é".repeat(450));
    rig.ctl(&["drain", "--reason", &reason]).exits(0);

    for (kind, start, bytes) in [
        ("npd", "fan \"B\"", 80),
        ("nagios", "fan \"B\"", 1023),
        ("nhc", "fan ”B”", 300),
    ] {
        let said = rig.hook(kind).says(start).stdout;
        assert_eq!(said.lines().count(), 1, "{said}");
        assert!(said.len() <= bytes, "{said}");
    }
    let said = rig.hook("nagios").stdout;
    let (_, data) = said.split_once('|').unwrap();
    assert!(data.starts_with(" gpus=8 gpu0_celsius=41 "), "{said}");

    let said = rig.hook("htcondor").stdout;
    let lines: Vec<&str> = said.lines().collect();
    assert_eq!((lines.len(), lines[3]), (4, "-"));
    assert!(lines[2].starts_with(r#"GpunodeReason = "fan \"B\" | x=1 START = true/ é"#));
}

#[test]
fn the_load_sensor_answers_each_request_afresh_until_told_to_quit() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    let mut command = rig.hook_command(Path::new(SIMULATOR), "grid-engine");
    let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut sensor = piped.spawn().unwrap();
    let mut requests = sensor.stdin.take().unwrap();
    let mut lines = BufReader::new(sensor.stdout.take().unwrap()).lines();
    let mut ask = |request: &str| -> Vec<String> {
        writeln!(requests, "{request}").unwrap();
        lines.by_ref().take(3).map(Result::unwrap).collect()
    };

    assert_eq!(
        ask(""),
        ["begin", "simulated-node:gpunode_drained:0", "end"]
    );
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    assert_eq!(
        ask(""),
        ["begin", "simulated-node:gpunode_drained:1", "end"]
    );
    assert!(ask("quit").is_empty());
    assert!(sensor.wait().unwrap().success());
    // The end of its input ends it too.
    assert_eq!(rig.hook("grid-engine").exits(0).stdout, "");
}

#[test]
fn the_elim_reports_its_resource_or_aborts_where_that_is_not_wanted() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    let mut command = rig.hook_command(Path::new(SIMULATOR), "lsf-elim");
    command.env("LSF_RESOURCES", "scratch gpunode_drained");
    let mut elim = command.stdout(Stdio::piped()).spawn().unwrap();
    let first = BufReader::new(elim.stdout.take().unwrap()).lines().next();
    elim.kill().and_then(|()| elim.wait()).unwrap();
    assert_eq!(first.unwrap().unwrap(), "1 gpunode_drained 1");

    let unwanted = [("LSF_RESOURCES", "scratch"), ("ELIM_ABORT_VALUE", "97")];
    assert_eq!(rig.hook_with("lsf-elim", &unwanted).exits(97).stdout, "");
}

#[test]
fn a_link_runs_the_hook_that_it_is_named_for_and_the_packages_have_each() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    for (kind, status) in [("nagios", 2), ("grid-engine-prolog", 99), ("pbs-epilog", 0)] {
        let name = format!("/etc/slurm/prolog.d/gpunode-hook-{kind}");
        let exit = gpunodectl::main(Arc::new(rig.node.clone()), [name.into()]);
        assert_eq!(exit, ExitCode::from(status), "{kind}");
    }
    let packaged = include_str!("../../../packaging/files");
    for hook in Hook::ALL {
        let link = format!("/usr/lib/gpunode/gpunode-hook-{hook}\n");
        assert!(packaged.contains(&link), "{hook}");
    }
}

#[test]
fn a_typing_error_in_the_config_does_not_outweigh_a_running_daemon() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.configure("[scheduler]\non-unknown = 'refuse'\nknid = slurm");
    assert_eq!(statuses(&rig), [0; 9]);
    rig.ctl(&["config", "check"]).exits(2);
}

#[test]
#[ignore = "needs root"]
fn an_unprivileged_hook_answers_even_if_it_cannot_read_the_config() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.hook_as_nobody("nagios", &[]).exits(0);
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    rig.hook_as_nobody("lsf", &[("LSB_JOBID", "7")])
        .exits(1)
        .says("fan");

    rig.ctl(&["resume"]).exits(0);
    rig.configure("scheduler.environment.TOKEN = 'secret'");
    let secret = rig.config_file().with_file_name("conf.d/50-test.toml");
    fs::set_permissions(secret, fs::Permissions::from_mode(0o600)).unwrap();
    rig.hook_as_nobody("nagios", &[]).exits(0);
}
