//! Site checks that cannot run, and ones that only look as if they could not.

mod findings;
mod rig;

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::PermissionsExt,
};

use findings::{Findings, OnGpu::Node};
use gpunode_core::finding::Outcome;
use gpunoded::platform::Platform;
use rig::Rig;
use serde_json::Value;

const SCRIPTS: &[(&str, u32, &str)] = &[
    ("unclosed", 0o755, "#!/bin/sh\nif true; then\n"),
    (
        "unclosed-bash",
        0o755,
        "#!/usr/bin/env bash\nif true; then\n",
    ),
    ("unclosed-bare", 0o755, "if true; then\n"),
    ("windows", 0o755, "#!/bin/sh\r\nexit 0\r\n"),
    ("text", 0o644, "#!/bin/sh\nexit 2\n"),
    (
        "critical",
        0o755,
        "#!/bin/sh\n: >\"$0.ran\"; echo full >&2; exit 2\n",
    ),
    (
        "patterns",
        0o755,
        "#!/bin/bash\nshopt -s extglob\ncase a in @(a|b)) exit 2;; esac\n",
    ),
];

/// Each with what must be said of it. `DIR` holds the scripts.
const BROKEN: &[(&str, &str)] = &[
    ("DIR/absent -w 5", "absent\": not found"),
    ("no-such-plugin", "no-such-plugin\": not found"),
    ("sh DIR/absent", "absent\": not found"),
    (
        "LANG=C timeout 5 sh DIR/absent 2>/dev/null",
        "absent\": not found",
    ),
    (". DIR/absent; true", "absent\": not found"),
    ("DIR/absent || exit 2", "absent\": not found"),
    ("DIR/absent | tail -1", "absent\": not found"),
    ("DIR/text", "not an executable file"),
    ("DIR", "not an executable file"),
    ("DIR/windows", "its interpreter \"/bin/sh\\r\""),
    ("echo 'unclosed", "not valid"),
    ("DIR/unclosed", "not valid"),
    ("DIR/unclosed-bash", "not valid"),
    ("DIR/unclosed-bare", "not valid"),
    ("bash DIR/unclosed", "not valid"),
];

const FAILING: &[&str] = &[
    "DIR/critical",
    "DIR/patterns",
    "sh DIR/text",
    "ls DIR/absent",
    "cd DIR/absent || exit 2",
    "if true; then exit 2; fi",
    "f () { exit 2; }; f",
];

/// A node with the checks `site-0`, `site-1` and so on.
fn rig_with<'a>(commands: impl IntoIterator<Item = &'a str>) -> io::Result<Rig> {
    let rig = Rig::new(1);
    let folder = rig.node.path("/checks");
    fs::create_dir(&folder)?;
    for (name, mode, text) in SCRIPTS {
        fs::write(folder.join(name), text)?;
        fs::set_permissions(folder.join(name), Permissions::from_mode(*mode))?;
    }
    let line = |(number, command): (usize, &str)| {
        let command = command.replace("DIR", &folder.to_string_lossy());
        format!("monitor.site-checks.{number}.command = {command:?}\n")
    };
    rig.configure(&String::from_iter(
        commands.into_iter().enumerate().map(line),
    ));
    Ok(rig)
}

#[test]
fn a_check_that_cannot_run_is_unknown_and_config_check_warns_of_it() {
    let rig = rig_with(BROKEN.iter().map(|(command, _)| *command)).unwrap();
    let report = rig.check(3);
    let checked = rig.ctl(&["config", "check", "--json"]).exits(0);
    for (number, (command, cause)) in BROKEN.iter().enumerate() {
        report.shows(&format!("site-{number}"), Node, Outcome::Unknown, cause);
        let place = format!(
            "50-test.toml:{}: monitor.site-checks.{number}.command",
            number + 1
        );
        let mut warnings = checked.stderr.lines();
        assert!(
            warnings.any(|line| line.contains(&place) && line.contains(cause)),
            "{command}\n{}",
            checked.stderr
        );
    }
    let listed = checked.json::<Value>()["warnings"].as_array().map(Vec::len);
    assert_eq!(listed, Some(BROKEN.len()));
}

#[test]
fn a_check_that_runs_and_exits_2_fails_and_config_check_neither_runs_it_nor_warns() {
    let rig = rig_with(FAILING.iter().copied()).unwrap();
    let ran = rig.node.path("/checks/critical.ran");
    assert_eq!(rig.ctl(&["config", "check"]).exits(0).stderr, "");
    assert!(!ran.exists());

    assert_eq!(rig.check(1).failures().len(), FAILING.len());
    assert!(ran.exists());
}

#[test]
fn a_script_that_is_missing_or_broken_further_in_is_unknown() {
    let commands = ["true && . DIR/absent", "true && DIR/unclosed"];
    let report = rig_with(commands).unwrap().check(3);
    report.shows("site-0", Node, Outcome::Unknown, "absent");
    report.shows("site-1", Node, Outcome::Unknown, "Syntax error");
}
