use jiff::{SignedDuration, Timestamp};

use super::*;
use crate::{
    catalogue::{Remedy, Selection, Test},
    finding::{Advice, Blame, Check, Clears, Subject},
};

fn failure(clears: Clears) -> Check {
    let advice = Advice::new(Blame::Hardware, Remedy::Reset, "reset it", clears);
    Check::fail("memory", Subject::NODE, "broken", advice)
}

fn retest() -> Clears {
    Clears::Retest {
        test: Selection::Test(Test::Memory),
        at_least: None,
    }
}

fn raise(book: &mut FaultBook, check: &Check, day: i64) -> bool {
    let time = Timestamp::UNIX_EPOCH + SignedDuration::from_hours(24 * day);
    let seen = Sighting {
        jobs: &[],
        is_fabric_outage: false,
        source: Source::Test,
        boot_id: "boot",
        time,
    };
    book.raise(check, seen, &Settings::default()).is_some()
}

#[test]
fn one_cause_is_one_fault_which_never_gets_an_easier_way_out() {
    let mut book = FaultBook::default();
    assert!(raise(&mut book, &failure(Clears::Operator), 0));
    assert!(!raise(&mut book, &failure(retest()), 0));
    assert_eq!(
        Vec::from_iter(book.all().iter().map(|fault| &fault.advice().clears)),
        [&Clears::Operator]
    );
}

#[test]
fn only_repeats_within_the_window_latch_it() {
    let mut book = FaultBook::default();
    let latches = [0, 31, 32, 33].map(|day| {
        raise(&mut book, &failure(retest()), day);
        book.end(|_| true)[0].latch(&Settings::default())
    });
    assert_eq!(latches, [None, None, None, Some(Latch::Recurring)]);
}

#[test]
fn a_fault_with_a_newer_releases_words_waits_for_an_operator_and_is_stored_as_it_was() {
    let mut book = FaultBook::default();
    raise(&mut book, &failure(retest()), 0);
    let mut record = book.to_record();
    assert_eq!(FaultBook::from_record(record.clone()).all(), book.all());

    record.standing[0].remedy = "power-cycle".into();
    let newer = FaultBook::from_record(record.clone());
    assert_eq!(
        newer.all()[0].latch(&Settings::default()),
        Some(Latch::Rule)
    );
    assert_eq!(newer.cause_groups()[0].reason(), "memory power-cycle");
    assert_eq!(newer.to_record(), record);
}
