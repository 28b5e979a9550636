//! `summary`, on real histories and on files as people gather them.

#![allow(clippy::unwrap_used)]

mod rig;

use std::{fs, io::Write, thread, time::Duration};

use flate2::{Compression, write::GzEncoder};
use gpunode_core::report::Verdict;
use gpunoded::platform::Platform;
use rig::{Rig, Run};
use serde_json::{Value, json};

const WEEK: &str = r#"{"id":1,"time":"2026-01-05T00:00:00Z","kind":"fault","node":"gn1","pci":"0000:3b:00.0","serial":"42","message":"sm-0000:3b:00: the GPU <b>computes</b> wrong answers; seen: x"}
{"id":2,"time":"2026-01-05T00:00:00Z","kind":"drain","node":"gn1","message":"drained: sm 0000:3b:00 rma"}
{"id":3,"time":"2026-01-05T06:00:00Z","kind":"resume","node":"gn1","message":"healthy: 8 GPUs"}
{"id":1,"time":"2026-01-06T00:00:00Z","kind":"job","node":"gn2","message":"quick ended: pass"}
"#;

fn summarise(rig: &Rig, input: impl AsRef<[u8]>, options: &[&str]) -> Run {
    let file = rig.node.path("/events");
    fs::write(&file, input).unwrap();
    rig.ctl(&[&["summary", file.to_str().unwrap()], options].concat())
}

#[test]
fn a_nodes_own_events_give_its_causes_and_its_repeat_offender() {
    let rig = Rig::new(1);
    rig.configure("schedule.needs-prolog = false");
    let _daemon = rig.start();
    for code in [79, 48] {
        rig.node.log_xid(0, code, "broken").unwrap();
        let id = rig.wait_for_verdict(Verdict::Drained).faults[0].id.clone();
        rig.ctl(&["clear", &id]).exits(0);
        rig.wait_for_verdict(Verdict::Healthy);
        // Records within a minute of each other would be one incident.
        rig.node.reboot().unwrap();
        thread::sleep(Duration::from_millis(500));
    }
    let events = rig.ctl(&["events", "--json"]).stdout;
    let found: Value = summarise(&rig, events, &["--json"]).exits(0).json();
    assert_eq!(found["repeat_cards"][0]["cards"], json!(["1000000000040"]));
    assert_eq!(
        found["repeat_cards"][0]["faults"],
        json!(["xid48", "xid79"])
    );
    assert_eq!(found["causes"].as_array().unwrap().len(), 2, "{found:#}");
}

#[test]
fn a_node_that_was_drained_before_the_period_is_not_missed() {
    let rig = Rig::new(1);
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fans"]).exits(0);
    thread::sleep(Duration::from_millis(1200));
    let events = rig.ctl(&["events", "--since", "1s", "--json"]).stdout;
    let found: Value = summarise(&rig, events, &["--json"]).exits(0).json();
    let cause = &found["causes"][0];
    assert_eq!(
        (
            &cause["cause"],
            &cause["still_drained"],
            &found["availability"]
        ),
        (&json!("operator"), &json!(1), &json!(0.0))
    );
}

#[test]
fn labels_line_ends_encodings_and_gzip_make_no_difference() {
    let rig = Rig::new(0);
    let plain = summarise(&rig, WEEK, &[])
        .exits(0)
        .says("6.0 node-hours lost in 2 nodes; 87.50% available")
        .stdout;
    let label = |line: &str| format!("gn{}: {line}\n", if line.contains("gn1") { 1 } else { 2 });
    let labelled = String::from_iter(WEEK.lines().map(label));
    let of_older_release = labelled
        .replace(r#""node":"gn1","#, "")
        .replace(r#""node":"gn2","#, "");
    let windows = format!("\u{feff}{}\r\n", WEEK.replace('\n', "\r\n"));
    let utf16 = Vec::from_iter(windows.encode_utf16().flat_map(u16::to_le_bytes));
    let mut gzip = GzEncoder::new(Vec::new(), Compression::fast());
    gzip.write_all(WEEK.as_bytes()).unwrap();
    for input in [
        labelled.into(),
        of_older_release.into(),
        windows.into(),
        utf16,
        gzip.finish().unwrap(),
        WEEK.repeat(2).into(),
    ] {
        assert_eq!(summarise(&rig, input, &[]).exits(0).stdout, plain);
    }
}

#[test]
fn what_cannot_be_read_is_named_and_the_rest_still_counts() {
    let rig = Rig::new(0);
    let input = format!("gn3: gpunodectl: gpunoded is not running\n{{\"id\":1,\"ti\n{WEEK}");
    (summarise(&rig, input, &[]).exits(0).says("6.0 node-hours"))
        .says("line 1: no event (was --json given?), but: gn3: gpunodectl")
        .says("line 2: the event is cut short");
    summarise(&rig, "", &[]).exits(3).says("the input is empty");
    summarise(&rig, "{\n  \"id\": 1\n}\n", &[])
        .exits(3)
        .says("a line of its own");
    rig.ctl(&["summary", "/no/such/file"])
        .exits(3)
        .says("/no/such/file");
}

#[test]
fn the_page_has_a_bar_for_each_outage_and_keeps_text_as_text() {
    let rig = Rig::new(0);
    let page = summarise(&rig, WEEK, &["--html", "-"])
        .exits(0)
        .says("gn1: sm, 2026-01-05 00:00 UTC to 2026-01-05 06:00 UTC")
        .stdout;
    assert_eq!(page.matches("<rect class=\"outage").count(), 1);
    assert!(page.contains("&lt;b&gt;computes") && !page.contains("<b>computes"));
    let input = rig.node.path("/events");
    summarise(&rig, WEEK, &["--html", input.to_str().unwrap()])
        .exits(2)
        .says("is not a page");
}
