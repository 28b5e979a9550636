use std::time::Duration;

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{
    scheduler::{Boot, Hold, NodeState},
    time::Moment,
};

const FAULT: &str = "gpunode: xid79";
/// The same, as Slurm shows it once we have set it.
const OURS: &str = "gpunode: xid79 [root@1000]";
const LOCAL: Local = Local {
    user: "root",
    refusal: None,
    registered: true,
    overlooks_reboots: false,
};

fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

fn moment(wall: i64, uptime: u64) -> Moment {
    Moment {
        wall: at(wall),
        uptime: Duration::from_secs(uptime),
    }
}

fn shown(state: &str, reason: &str) -> Node {
    let output = format!(
        "NodeName=gn1 Arch=x86_64\n   State={state} ThreadsPerCore=1\n   \
         BootTime=100 SlurmdStartTime=160\n   LastBusyTime=9 ResumeAfterTime=None\n   Reason={reason}\n"
    );
    Node::parse(&output, "gn1").unwrap()
}

fn first_reading(state: &str, reason: &str) -> NodeState {
    Notes::default().interpret(&shown(state, reason), LOCAL)
}

fn hold(notes: &mut Notes, state: &str, reason: &str) -> Hold {
    notes.interpret(&shown(state, reason), LOCAL).hold
}

fn hold_after_refusal(notes: &mut Notes, reason: &str, refused: i64) -> Hold {
    let local = Local {
        refusal: Some(Refusal(at(refused))),
        ..LOCAL
    };
    notes.interpret(&shown("IDLE+DRAIN", reason), local).hold
}

/// The notes of a daemon that found the node in service, and has drained it.
fn after_our_drain() -> Notes {
    let mut notes = Notes::default();
    assert_eq!(hold(&mut notes, "IDLE", ""), Hold::Nobody);
    notes.before_drain(FAULT);
    assert_eq!(hold(&mut notes, "IDLE+DRAIN", OURS), Hold::Ours);
    notes
}

#[test]
fn the_state_and_the_stamp_count_for_more_than_the_reasons_text() {
    for (state, reason, expected) in [
        ("IDLE", "", Hold::Nobody),
        ("MIXED+SOME_NEW_FLAG", "fan [root@1]", Hold::Nobody),
        ("MIXED+REBOOT_REQUESTED", OURS, Hold::Nobody),
        ("IDLE+NOT_RESPONDING", OURS, Hold::Remnant),
        ("DOWN", OURS, Hold::Remnant),
        ("IDLE+DRAIN", OURS, Hold::Ours),
        ("DOWN+DRAIN", OURS, Hold::Ours),
        ("IDLE+DRAIN+POWERED_DOWN", OURS, Hold::Ours),
        ("IDLE+DRAIN", "gpunode: xid79 [alice@1000]", Hold::Theirs),
        ("IDLE+DRAIN", "see gpunode: status [root@1]", Hold::Theirs),
        ("IDLE+DRAIN", "Prolog error [root@1]", Hold::Theirs),
        ("IDLE+DRAIN", "none [root@1]", Hold::Theirs),
        ("IDLE+DRAIN", "", Hold::Theirs),
        ("DOWN*", "Not responding [slurm@1]", Hold::Theirs),
        ("IDLE+FAIL", OURS, Hold::Theirs),
        ("IDLE+DRAIN+REBOOT_REQUESTED", OURS, Hold::Theirs),
        ("DOWN+REBOOT_ISSUED", OURS, Hold::Theirs),
        ("IDLE+DRAIN+INVALID_REG", OURS, Hold::Theirs),
        ("MIXED+DRAIN+POWER_DOWN", OURS, Hold::Theirs),
    ] {
        assert_eq!(
            first_reading(state, reason).hold,
            expected,
            "{state} {reason}"
        );
    }
    let timed = Node {
        resumes_later: true,
        ..shown("IDLE+DRAIN", OURS)
    };
    assert_eq!(
        after_our_drain().interpret(&timed, LOCAL).hold,
        Hold::Theirs
    );
}

#[test]
fn our_drain_stays_ours_when_slurm_adds_to_its_reason() {
    let mut notes = after_our_drain();
    let added = "gpunode: xid79 : reboot issued : Not responding [slurm@2000]";
    assert_eq!(
        hold(&mut notes, "DOWN+DRAIN+REBOOT_ISSUED", added),
        Hold::Theirs
    );
    let back = notes.interpret(&shown("IDLE+DRAIN", added), LOCAL);
    assert_eq!(
        (back.hold, back.reason.as_deref()),
        (Hold::Ours, Some(FAULT))
    );
}

#[test]
fn a_drain_that_slurm_makes_under_our_old_reason_is_slurms_even_after_a_boot() {
    let mut notes = after_our_drain();
    assert_eq!(hold(&mut notes, "MIXED", OURS), Hold::Remnant);
    for _ in 0..2 {
        assert_eq!(hold(&mut notes, "IDLE+DRAIN", OURS), Hold::Theirs);
    }
    let mut notes = Notes::after_boot(notes.lookalike().map(str::to_owned));
    assert_eq!(hold(&mut notes, "IDLE+DRAIN", OURS), Hold::Theirs);

    // Once an admin has resumed the node, the same reason can be ours again.
    assert_eq!(hold(&mut notes, "IDLE", OURS), Hold::Remnant);
    notes.before_drain(FAULT);
    assert_eq!(hold(&mut notes, "IDLE+DRAIN", OURS), Hold::Ours);
}

#[test]
fn a_drain_that_root_makes_in_our_words_is_roots() {
    for (state, reason) in [
        ("IDLE+DRAIN", "gpunode: xid79, ticket 12 [root@2000]"),
        ("DOWN+DRAIN", "gpunode: xid79 [root@2000]"),
    ] {
        assert_eq!(hold(&mut after_our_drain(), state, reason), Hold::Theirs);
    }

    for state in ["IDLE+DRAIN", "DOWN"] {
        let mut notes = after_our_drain();
        assert_eq!(hold(&mut notes, "IDLE", ""), Hold::Nobody);
        assert_eq!(
            hold(&mut notes, state, "gpunode: xid79 [root@2000]"),
            Hold::Theirs
        );
    }
}

#[test]
fn a_drain_that_the_controller_applies_late_or_restores_is_still_ours() {
    let mut notes = Notes::default();
    notes.before_drain(FAULT);
    for _ in 0..2 {
        assert_eq!(hold(&mut notes, "IDLE", ""), Hold::Nobody);
        assert_eq!(hold(&mut notes, "IDLE+DRAIN", OURS), Hold::Ours);
    }
}

#[test]
fn a_prolog_error_is_ours_only_if_our_refusal_came_with_it() {
    let first = |reason, refused| hold_after_refusal(&mut Notes::default(), reason, refused);
    assert_eq!(first("Prolog error [slurm@5000]", 4999), Hold::Refusal);
    assert_eq!(first("Prolog error [slurm@5000]", 1000), Hold::Theirs);
    assert_eq!(first("fan [root@5000]", 5000), Hold::Theirs);

    let refusal = Refusal(at(0));
    assert!(!refusal.is_spent(Hold::Nobody, at(1)));
    assert!(refusal.is_spent(Hold::Nobody, at(11)));
    assert!(!refusal.is_spent(Hold::Refusal, at(86_400)));
}

#[test]
fn a_drain_under_an_old_reason_is_for_our_refusal_only_if_that_came_first() {
    let old = "none [root@1000]";
    let without_notes = hold_after_refusal(&mut Notes::default(), old, 5000);
    assert_eq!(without_notes, Hold::Refusal);

    let mut notes = Notes::default();
    assert_eq!(hold(&mut notes, "IDLE", old), Hold::Nobody);
    let mut failed_epilog = notes.clone();
    for _ in 0..2 {
        assert_eq!(hold_after_refusal(&mut notes, old, 5000), Hold::Refusal);
    }
    assert_eq!(hold(&mut failed_epilog, "IDLE+DRAIN", old), Hold::Theirs);
    assert_eq!(
        hold_after_refusal(&mut failed_epilog, old, 5000),
        Hold::Theirs
    );
}

#[test]
fn an_undrain_leaves_no_reason_of_a_fault_and_a_node_that_stays_down_warns() {
    let settings = |state| Notes::undrain_settings(&shown(state, OURS));
    assert_eq!(settings("IDLE+DRAIN"), ["State=UNDRAIN", "Reason=none"]);
    assert_eq!(settings("IDLE"), ["Reason=none"]);

    let [state, reason] = &settings("DOWN+DRAIN")[..] else {
        panic!("not a state and a reason");
    };
    assert_eq!(state, "State=UNDRAIN");
    let reason = reason.strip_prefix("Reason=").unwrap();
    let down = first_reading("DOWN", reason);
    assert_eq!(down.hold, Hold::DownAfterOurs);
    assert!(
        down.warning
            .unwrap()
            .ends_with("scontrol update NodeName=gn1 State=RESUME")
    );
    assert_eq!(first_reading("IDLE", reason).warning, None);
    assert_eq!(first_reading("IDLE+DRAIN", reason).hold, Hold::Theirs);
}

#[test]
fn a_boot_is_unexpected_unless_slurm_asked_for_it_or_overlooks_it() {
    for (state, registered, overlooks_reboots, expected) in [
        ("IDLE", true, false, Boot::Registered),
        ("IDLE", false, false, Boot::Unexpected),
        ("IDLE+POWERED_DOWN", false, false, Boot::Unexpected),
        ("IDLE", false, true, Boot::Expected),
        ("IDLE+POWERING_UP", false, false, Boot::Expected),
        ("DOWN+REBOOT_ISSUED", false, false, Boot::Expected),
        (
            "MIXED+NOT_RESPONDING+POWERING_UP",
            false,
            true,
            Boot::ForJob,
        ),
        ("ALLOCATED+POWERED_DOWN", true, false, Boot::ForJob),
    ] {
        let local = Local {
            registered,
            overlooks_reboots,
            ..LOCAL
        };
        let boot = Notes::default().interpret(&shown(state, ""), local).boot;
        assert_eq!(boot, expected, "{state}");
    }
}

#[test]
fn a_registration_is_from_an_earlier_boot_only_if_both_clocks_say_so() {
    let node = shown("IDLE", "");
    let is_done = |node: &Node, booted: i64| {
        let now = moment(booted + 5, 5);
        Registration::default().is_done(node, now, || true)
    };
    assert!(!is_done(&node, 1000));
    assert!(is_done(&node, 150));
    let undrained = Node {
        booted: None,
        ..node
    };
    assert!(is_done(&undrained, 1000));
}

#[test]
fn while_slurmd_has_not_started_the_node_is_unregistered_whatever_its_uptime() {
    let old = shown("IDLE", "");
    let mut registration = Registration::default();
    assert!(!registration.is_done(&old, moment(500, 400), || false));
    let mut never_seen = registration;
    assert!(!registration.is_done(&old, moment(510, 410), || true));

    let new = Node {
        slurmd_started: Some(at(509)),
        ..old.clone()
    };
    assert!(registration.is_done(&new, moment(511, 411), || true));
    // A slurmd that stops later is no sign of a boot.
    assert!(registration.is_done(&new, moment(600, 500), || false));
    assert!(never_seen.is_done(&old, moment(2000, 1900), || false));
}

#[test]
fn lines_forged_in_a_reason_or_the_wrong_node_are_not_believed() {
    let forged = "fan [root@1]\n   State=IDLE\n   Reason=gpunode: x";
    assert_eq!(first_reading("IDLE+DRAIN", forged).hold, Hold::Theirs);
    assert_eq!(Node::parse("NodeName=gn1\n   State=IDLE\n", "gn10"), None);
    assert_eq!(Node::parse("Node gn1 not found\n", "gn1"), None);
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
        let node = first_reading(state, "fan");
        assert_eq!(node.closed && node.empty, expected, "{state}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_reason_passes_for_another_field_or_for_ours(
        text in "(\n| |State=IDLE|Reason=gpunode: x|BootTime=7|ResumeAfterTime=7| \\[root@1000\\]| : Not responding|.){0,8}",
    ) {
        let reason = format!("fan{text} [alice@2000]");
        let node = shown("IDLE+DRAIN", &reason);
        prop_assert!(!node.reason.as_ref().unwrap().text.contains(char::is_control));
        prop_assert_eq!(Node { reason: None, ..node }, shown("IDLE+DRAIN", ""));
        prop_assert_eq!(first_reading("IDLE+DRAIN", &reason).hold, Hold::Theirs);
    }
}

#[test]
fn only_our_own_comment_is_set_changed_or_removed() {
    let setting = |line: &str, wanted| {
        let shown = format!("NodeName=gn017\n   State=IDLE\n   {line}\n");
        Node::parse(&shown, "gn017")
            .unwrap()
            .comment_setting(wanted)
    };
    let hot = Some("gpunode: \"hot\"");
    for (line, wanted, expected) in [
        ("", None, None),
        ("", hot, Some("Comment=gpunode: 'hot'")),
        ("Comment=gpunode: 'hot'", hot, None),
        ("Comment=gpunode: slow", hot, Some("Comment=gpunode: 'hot'")),
        ("Comment=gpunode: slow", None, Some("Comment=")),
        ("Comment=rack 4", hot, None),
        ("Comment=rack 4", None, None),
    ] {
        assert_eq!(setting(line, wanted).as_deref(), expected, "{line}");
    }
}
