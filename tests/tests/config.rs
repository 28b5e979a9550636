//! The config, as people save and type it.

mod rig;

use std::fs;

use gpunoded::platform::Platform;
use rig::{Rig, Run};
use serde_json::Value;

const CLEAN: &str = "# Rechenzentrum\n[scheduler]\nkind = \"grid-engine\"\n\n[jobs.quick]\nevery = \"90m\"\ntests = [\"gemm-fp64\"]\n";

fn show(file: impl AsRef<[u8]>) -> Run {
    let rig = Rig::with_default_jobs(0);
    let path = rig.node.path("/site.toml");
    assert!(fs::write(&path, file).is_ok());
    Run::of(
        rig.command("ctl")
            .args(["config", "show", "--json", "--config"])
            .arg(path),
    )
}

fn values(run: Run) -> Vec<(Value, Value)> {
    run.exits(0)
        .json::<Vec<Value>>()
        .into_iter()
        .map(|setting| (setting["key"].clone(), setting["value"].clone()))
        .collect()
}

#[test]
fn a_file_reads_the_same_however_it_was_saved_or_typed() {
    let clean = values(show(CLEAN));
    assert!(clean.contains(&("jobs.quick.every".into(), "1h 30m".into())));
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    let variants = [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        format!("\u{feff}{CLEAN}").into_bytes(),
        utf16,
        [b"# Universit\xe4t\n", CLEAN.as_bytes()].concat(),
        CLEAN
            .replace("grid-engine", "Grid_Engine")
            .replace("gemm-fp64", "GEMM-FP64")
            .into_bytes(),
        CLEAN.replace("90m", "1h 30m").into_bytes(),
        CLEAN.replace("90m", "1.5 Hours").into_bytes(),
    ];
    for variant in variants {
        assert_eq!(
            values(show(&variant)),
            clean,
            "{}",
            String::from_utf8_lossy(&variant)
        );
    }
}

#[test]
fn an_error_names_file_line_key_and_cause() {
    let cases: &[(&[u8], &str)] = &[
        (
            b"[node]\n\nexpected_gpus = 8",
            "site.toml:3: node.expected_gpus: unknown key; did you mean expected-gpus?",
        ),
        (
            b"[schedular]\nkind = 'slurm'",
            "site.toml:1: schedular: unknown key; did you mean scheduler?",
        ),
        (
            b"[paths]\nobserve-only = true",
            "site.toml:2: paths.observe-only: unknown key here; it belongs under [node]",
        ),
        (
            b"[scheduler]\nkind = 'torque'",
            "site.toml:2: scheduler.kind: \"torque\" is not one of: none, slurm",
        ),
        (
            b"[jobs.quick]\nevery = 30",
            "site.toml:2: jobs.quick.every: invalid type: integer `30`, expected a duration with its unit",
        ),
        (b"[jobs.quick]\nevery = '5M'", "minutes or months"),
        (
            b"\n[jobs.night]\ncron = '0 3 * * *'",
            "site.toml:2: jobs.night.tests: name at least one test",
        ),
        (
            b"[jobs.quick]\ntests = ['shmoo']",
            "site.toml:2: jobs.quick.tests: shmoo changes clocks",
        ),
        (
            b"[jobs.quick]\ncron = '0 3 * * *'\ntime-zone = 'Berlin'",
            "site.toml:3: jobs.quick.time-zone: \"Berlin\" is not a time zone",
        ),
        (
            b"[paths]\nstate-dir = 'state'",
            "site.toml:2: paths.state-dir: must be an absolute path",
        ),
        (
            b"[paths]\nstate-dir = '/\xe4'",
            "site.toml:2: paths.state-dir: the value is not UTF-8",
        ),
        (
            b"[scheduler]\nkind = slurm",
            "site.toml:2: string values must be quoted",
        ),
        ("[scheduler]\nkind = “slurm”".as_bytes(), "curly quotes"),
    ];
    for (file, message) in cases {
        show(file).exits(2).says(message);
    }
}

#[test]
fn a_file_past_the_limit_is_refused() {
    show(vec![b'\n'; (1 << 20) + 1])
        .exits(2)
        .says("larger than the limit of 1 MiB");
}

#[test]
fn later_drop_ins_win_key_by_key_and_show_says_which() {
    let rig = Rig::with_default_jobs(0);
    rig.drop_in("20-rack", "\n[node]\nexpected-gpus = 4")
        .unwrap();
    rig.drop_in("10-site", "[node]\nexpected-gpus = 8\nobserve-only = true")
        .unwrap();
    rig.drop_in(".#20-rack", "not toml").unwrap();
    let shown = rig.ctl(&["config", "show"]).exits(0).stdout;
    let line = |key: &str| {
        shown
            .lines()
            .find(|line| line.starts_with(key))
            .unwrap()
            .to_owned()
    };
    assert!(line("node.expected-gpus = 4").ends_with("20-rack.toml:3"));
    assert!(line("node.observe-only = true").ends_with("10-site.toml:3"));
    assert!(line("scheduler.kind = \"none\"").ends_with("# default"));
}

#[test]
fn no_file_is_needed_unless_one_is_named() {
    let rig = Rig::with_default_jobs(0);
    fs::remove_dir_all(rig.node.path("/etc/gpunode")).unwrap();
    rig.ctl(&["config", "check"])
        .exits(0)
        .says("the defaults apply");
    rig.ctl(&["config", "check", rig.config_file().to_str().unwrap()])
        .exits(2)
        .says("No such file");
}

#[test]
fn the_shipped_file_shows_every_key_with_its_true_default() {
    let shipped = include_str!("../../config/gpunode.toml");
    let defaults = values(show(""));
    assert_eq!(values(show(shipped)), defaults);

    let switched_on = |examples: bool| -> String {
        let lines = shipped
            .lines()
            .filter(|line| !line.starts_with("##") && (examples || !line.ends_with("# example")));
        lines
            .map(|line| line.trim_start_matches('#').to_owned() + "\n")
            .collect()
    };
    assert_eq!(values(show(switched_on(false))), defaults);
    show(switched_on(true)).exits(0);
    for (key, _) in defaults {
        let name = key.as_str().and_then(|key| key.rsplit('.').next()).unwrap();
        assert!(
            [" =", ".", "]"]
                .iter()
                .any(|after| shipped.contains(&format!("{name}{after}"))),
            "{key} is not in the file"
        );
    }
}

#[test]
fn a_sites_own_entry_called_after_job_stays_out_of_epilogs() {
    let in_epilogs = |keys: &str| {
        let shown = values(show(format!("[jobs.after-job]\n{keys}")));
        shown.contains(&("jobs.after-job.after-job".into(), true.into()))
    };
    assert!(in_epilogs("tests = ['sm']"));
    assert!(!in_epilogs("tests = ['burn-in']\ncron = '0 3 * * sun'"));
}
