use jiff::Timestamp;
use serde_json::json;

use super::*;

#[test]
fn a_result_and_a_part_from_a_newer_release_do_not_make_the_state_unreadable() {
    let newer = json!({"name": "rdma", "outcome": "flaky"});
    let parts = Parts::from([
        ("tests".into(), json!([newer])),
        ("repairs".into(), json!({"today": 1})),
    ]);
    let records = Records::from_parts(parts.clone()).unwrap();
    assert_eq!(records.to_parts().unwrap()["tests"], parts["tests"]);
    assert_eq!(
        migrate_from_format_1(parts.clone()).unwrap()["repairs"],
        parts["repairs"]
    );
}

#[test]
fn adopting_a_state_keeps_the_first_drain_and_adds_each_debt_once() {
    let drained = |reason| Records::drained(reason, Timestamp::UNIX_EPOCH);
    let (mut ours, mut theirs) = (drained("fan"), drained("cable"));
    theirs.owed.debts.push(DebtRecord {
        cause: "new-card".into(),
        ..DebtRecord::default()
    });
    ours.adopt(theirs.clone());
    ours.adopt(theirs.clone());
    assert_eq!(
        ours,
        Records {
            drain: drained("fan").drain,
            ..theirs
        }
    );
}
