use std::time::Duration;

use super::{read, xid};
use crate::{
    catalogue::Remedy,
    finding::{Check, Outcome},
    kernel_log::{Batch, Consequence, Settings, Watch, drill},
    stored::KernelLogRecord,
    time::Moment,
};

fn at(seconds: u64) -> Moment {
    Moment {
        wall: jiff::Timestamp::UNIX_EPOCH,
        uptime: Duration::from_secs(seconds),
    }
}

fn batch(messages: &[String]) -> Batch {
    let mut batch = Batch {
        boot_id: "one".into(),
        ..Batch::default()
    };
    for logged in read(&messages.join("\n")) {
        batch.add(logged.record, Duration::ZERO);
    }
    batch
}

fn absorb(watch: &mut Watch, batch: &Batch) -> Vec<Consequence> {
    watch.absorb(batch, &[], &Settings::default(), at(0))
}

fn installed() -> Watch {
    let mut watch = Watch::default();
    absorb(&mut watch, &batch(&[]));
    watch
}

fn fault(consequences: &[Consequence]) -> Option<&Check> {
    consequences
        .iter()
        .find_map(|consequence| match consequence {
            Consequence::Fault(check) => Some(check),
            _ => None,
        })
}

fn tests(consequences: &[Consequence]) -> bool {
    consequences
        .iter()
        .any(|consequence| matches!(consequence, Consequence::Test(..)))
}

#[test]
fn errors_from_before_the_installation_prompt_a_test_but_those_of_a_later_boot_drain() {
    let mut watch = Watch::default();
    let backlog = batch(&[xid(79, "lost")]);
    let first = absorb(&mut watch, &backlog);
    assert!(fault(&first).is_none() && tests(&first) && first.contains(&Consequence::Poll));
    let next_boot = Batch {
        boot_id: "two".into(),
        ..backlog
    };
    assert_eq!(
        fault(&absorb(&mut watch, &next_boot)).unwrap().name,
        "xid79"
    );
}

#[test]
fn a_burst_is_one_fault_with_its_first_cause_and_gravest_remedy() {
    let mut watch = installed();
    let reboot = xid(
        154,
        "GPU recovery action changed from 0x0 (None) to 0x2 (Reboot)",
    );
    let burst = absorb(
        &mut watch,
        &batch(&[xid(48, "DBE"), xid(45, "Ch 1"), xid(45, "Ch 2"), reboot]),
    );
    let check = fault(&burst).unwrap();
    assert_eq!(
        check.detail,
        "Xid 48: uncorrectable memory error; then Xid 45 x2, Xid 154: the driver asks for a reboot"
    );
    assert_eq!(check.advice.as_ref().unwrap().remedy, Remedy::Reboot);
    assert!(matches!(
        absorb(&mut watch, &batch(&[xid(45, "Ch 3")]))[..],
        [Consequence::Amend(_)]
    ));
    assert!(matches!(
        absorb(&mut watch, &batch(&[xid(48, "DBE")]))[..],
        [Consequence::Fault(_)]
    ));
    let stored = serde_json::to_string(&KernelLogRecord::from(watch.clone())).unwrap();
    assert_eq!(
        Watch::from(serde_json::from_str::<KernelLogRecord>(&stored).unwrap()),
        watch
    );
}

#[test]
fn chatter_changes_nothing() {
    let mut watch = installed();
    assert_eq!(
        absorb(
            &mut watch,
            &Batch {
                sequence: Some(900),
                ..batch(&[])
            }
        ),
        []
    );
    assert_eq!(watch, installed());
}

#[test]
fn only_different_programs_on_one_gpu_alone_earn_it_a_test() {
    let error = |name: &str| xid(31, &format!("pid=7, name={name}, Ch 00000008"));
    let tested = |messages: &[String]| tests(&absorb(&mut installed(), &batch(messages)));
    assert!(tested(&[error("a"), error("b"), error("c")]));
    assert!(!tested(&[error("a"), error("a"), error("a")]));
    assert!(!tested(&[
        error("c").replace(":41:", ":42:"),
        error("a"),
        error("b"),
        error("c")
    ]));
}

#[test]
fn gaps_and_warnings_expire() {
    let mut watch = installed();
    absorb(
        &mut watch,
        &Batch {
            lost: 5,
            ..batch(&[xid(92, "many")])
        },
    );
    let outcomes = |seconds| {
        watch
            .checks(at(seconds))
            .iter()
            .map(|check| check.outcome)
            .collect::<Vec<_>>()
    };
    assert_eq!(outcomes(1), [Outcome::Warn, Outcome::Warn]);
    assert_eq!(outcomes(4000), [Outcome::Pass, Outcome::Warn]);
    assert_eq!(outcomes(90_000), [Outcome::Pass]);
}

#[test]
fn a_drill_follows_the_catalogue_and_the_site() {
    let site: Settings = toml::from_str("xid = { 31 = 'drain', 79 = 'log' }").unwrap();
    for (code, by_default, at_site) in [(79, true, false), (31, false, true), (154, true, true)] {
        assert_eq!(
            drill(code, None, &Settings::default(), at(0)).is_ok(),
            by_default
        );
        assert_eq!(drill(code, None, &site, at(0)).is_ok(), at_site);
    }
}

#[test]
fn ten_machine_check_events_in_a_day_warn_though_minutes_and_restarts_lie_between() {
    let event = read("[1.0] mce: [Hardware Error]: Machine check events logged").remove(0);
    for (count, seconds_apart, warns) in [(9, 120, false), (10, 120, true), (30, 3 * 3600, false)] {
        let mut watch = installed();
        for index in 1..=count {
            let (mut batch, now) = (batch(&[]), at(index * seconds_apart));
            batch.add(event.record.clone(), now.uptime);
            watch.absorb(&batch, &[], &Settings::default(), now);
            watch = KernelLogRecord::from(watch).into();
        }
        let checks = watch.checks(at(count * seconds_apart));
        assert_eq!(checks.iter().any(|check| check.name == "mce"), warns);
    }
}
