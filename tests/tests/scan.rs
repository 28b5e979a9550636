//! `scan` and `explain`.
#![allow(clippy::unwrap_used)]

mod rig;

use std::io::Write;

use rig::{Rig, Run};
use serde_json::Value;

const LOG: &str = "[ 10.000000] NVRM: Xid (PCI:0000:41:00): 79, GPU has fallen off the bus.
[ 10.100000] NVRM: Xid (PCI:0000:41:00): 45, pid=7, name=sim, Ch 00000001
[900.000000] NVRM: Xid (PCI:0000:41:00): 31, pid=8, name=fit, Ch 00000002
";

fn scan(rig: &Rig, log: &[u8], flags: &[&str]) -> Run {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(log).unwrap();
    Run::of(rig.command("ctl").arg("scan").arg(file.path()).args(flags))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::best());
    packed.write_all(text.as_bytes()).unwrap();
    packed.finish().unwrap()
}

fn utf16(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_le_bytes).collect()
}

#[test]
fn a_log_gives_the_same_incidents_however_it_was_saved() {
    let rig = Rig::new(1);
    let clean = scan(&rig, LOG.as_bytes(), &[])
        .exits(0)
        .says("Xid 79: fell off the bus; then Xid 45")
        .says("2 incidents from 3 records in 3 lines; 1 would drain");
    let windows = format!("\u{feff}{}", LOG.replace('\n', "\r\n"));
    for saved in [
        utf16(&windows),
        gzip(LOG),
        [gzip(&LOG[..30]), gzip(&LOG[30..])].concat(),
        windows.into_bytes(),
        LOG.replace("NVRM", "\x1b[33mNVRM\x1b[0m").into_bytes(),
        LOG.replace(' ', "\u{a0}").into_bytes(),
        [b"\0\0\xff", LOG.trim_end().as_bytes()].concat(),
    ] {
        assert_eq!(scan(&rig, &saved, &[]).exits(0).stdout, clean.stdout);
    }
}

#[test]
fn what_cannot_be_read_is_named() {
    let rig = Rig::new(1);
    let other_packing = &gzip(LOG)[2..];
    scan(&rig, other_packing, &[]).exits(2).says("xzcat");
    let whole = gzip(LOG);
    scan(&rig, &whole[..whole.len() - 4], &[])
        .exits(2)
        .says("Xid 79")
        .says("gzip data is cut short");
    rig.ctl(&["scan", "/no/such/log"])
        .exits(2)
        .says("/no/such/log");
    scan(
        &rig,
        format!("{}\n{LOG}", "x".repeat(200_000)).as_bytes(),
        &[],
    )
    .says("skipped 1 line of more than 64 KiB")
    .says("3 records");
}

#[test]
fn a_log_with_skipped_gpu_lines_is_not_called_clean() {
    let rig = Rig::new(1);
    for line in [
        "some other form | NVRM: Xid (PCI:0000:41:00): 79, lost",
        "some other form | NVRM: GPU 0000:41:00.0: GPU has fallen off the bus.",
        "[ 10.000000] NVRM: Xid (PCI:0000:41:00): 7",
    ] {
        let said = scan(&rig, line.as_bytes(), &[]).stdout;
        assert_eq!(
            said,
            "Cannot tell: found no record, but skipped 1 of 1 line.\n"
        );
    }
    scan(&rig, b"[ 1.000000] usb 1-1: new device", &[]).says("No GPU errors");
}

#[test]
fn a_log_of_which_a_part_could_not_be_read_is_not_called_clean() {
    let rig = Rig::new(1);
    let quiet = "[ 1.000000] usb 1-1: new device\n".repeat(3000);
    let (plain, wide) = (quiet.as_bytes(), utf16(&format!("\u{feff}{quiet}")));
    let logs: [&[&[u8]]; 10] = [
        &[],
        &[b"\xef\xbb\xbf \r\n\n"],
        &[&gzip("")],
        &[b"-- No entries --\n"],
        &[b"gn1: [ 1.0] a\ngn2: dmesg: read kernel buffer failed: Operation not permitted\n"],
        &[plain, &gzip(LOG)],
        &[plain, &gzip(LOG), plain],
        &[plain, &utf16(LOG)],
        &[&wide, LOG.as_bytes()],
        &[&wide, &gzip(LOG)],
    ];
    for (number, log) in logs.iter().map(|parts| parts.concat()).enumerate() {
        let said = scan(&rig, &log, &[]).exits(0).stdout;
        assert!(said.starts_with("Cannot tell"), "log {number}: {said}");
        assert_ne!(scan(&rig, &log, &["--json"]).stderr, "", "log {number}");
    }
    let crashed = [plain, b"[ 2.0] caf\xe9", &[0; 4096], plain].concat();
    for log in [wide, gzip(&quiet), crashed] {
        assert_eq!(scan(&rig, &log, &[]).says("No GPU errors").stderr, "");
    }
}

#[test]
fn the_blocks_of_clush_are_incidents_of_their_own_hosts() {
    let block = |host| format!("---------------\n{host}\n---------------\n{LOG}");
    let log = block("gn1") + &block("gn[2-3] (2)");
    scan(&Rig::new(1), log.as_bytes(), &[])
        .says("gn1  0000:41:00.0  line 4")
        .says("gn[2-3]  0000:41:00.0  line 10")
        .says("4 incidents");
}

#[test]
fn explain_gives_meaning_blame_and_action() {
    let rig = Rig::new(1);
    rig.ctl(&["explain", "79"])
        .exits(0)
        .says("fell off the bus")
        .says("hardware")
        .says("reboot");
    rig.ctl(&["explain", "seventy"]).exits(2);
    rig.configure("[kernel-log.xid]\n63 = \"reset\"");
    rig.ctl(&["explain", "Xid", "63"])
        .exits(0)
        .says("drains the node (set in the config)");
}

/// Each line of the corpus is an object with an `id`, a `log` and the records to `expect`.
#[test]
#[ignore = "needs a corpus of real logs, named by GPUNODE_KERNEL_LOG_CASES"]
fn every_case_of_a_named_corpus_is_classified() {
    let corpus = std::env::var_os("GPUNODE_KERNEL_LOG_CASES").unwrap();
    let rig = Rig::new(1);
    let parse = |line: &str| serde_json::from_str::<Value>(line).unwrap();
    let essence = |record: &Value| ["kind", "code", "pci", "blame"].map(|key| record[key].clone());
    for case in std::fs::read_to_string(corpus).unwrap().lines().map(parse) {
        let run = scan(&rig, case["log"].as_str().unwrap().as_bytes(), &["--json"]).exits(0);
        let found: Vec<_> = run
            .stdout
            .lines()
            .map(|line| essence(&parse(line)))
            .collect();
        let expected: Vec<_> = case["expect"]
            .as_array()
            .unwrap()
            .iter()
            .map(essence)
            .collect();
        assert_eq!(found, expected, "{}", case["id"]);
    }
}
