use super::*;
use crate::finding::{
    Clears,
    Outcome::{Fail, Pass, Warn},
};

#[test]
fn each_uncorrectable_error_fails_once() {
    let mut node = Node::healthy();
    node.gpu().ecc_uncorrected = Reading::Value(1);
    assert_eq!(node.outcomes("ecc-uncorrected"), [Fail, Warn, Warn]);
    node.gpu().ecc_uncorrected = Reading::Value(2);
    assert_eq!(node.outcomes("ecc-uncorrected"), [Fail, Warn]);
    node.reboot();
    assert_eq!(node.outcomes("ecc-uncorrected"), [Fail, Warn]);
    node.gpu().ecc_uncorrected = Reading::Value(0);
    assert_eq!(node.outcomes("ecc-uncorrected"), [Pass]);
}

#[test]
fn a_cleared_rma_candidate_fails_again_only_if_it_gets_worse() {
    let mut node = Node::healthy();
    node.gpu().retired_pages = Reading::Value(59);
    assert_eq!(node.outcomes("retired-pages"), [Pass]);
    node.gpu().retired_pages = Reading::Value(60);
    assert_eq!(node.outcomes("retired-pages"), [Fail, Warn]);
    node.reboot();
    assert_eq!(node.outcomes("retired-pages"), [Warn]);
    node.gpu().retired_pages = Reading::Value(61);
    assert_eq!(node.outcomes("retired-pages"), [Fail]);
}

#[test]
fn old_corrected_errors_are_no_rate() {
    let mut node = Node::healthy();
    node.gpu().ecc_corrected = Reading::Value(5_000_000);
    assert_eq!(node.outcomes("ecc-corrected"), [Pass, Pass]);
}

#[test]
fn a_storm_of_corrected_errors_fails_once_and_needs_a_test_to_clear() {
    let mut node = Node::healthy();
    node.gpu().ecc_corrected = Reading::Value(0);
    node.poll_after(30);
    node.gpu().ecc_corrected = Reading::Value(90_000);
    let checks = node.poll_after(30).checks;
    let advice = checks.into_iter().find_map(|check| check.advice).unwrap();
    assert!(matches!(advice.clears, Clears::Retest { .. }));
    assert_eq!(node.outcomes("ecc-corrected"), [Pass]);
}

#[test]
fn a_rate_does_not_depend_on_how_far_apart_polls_are() {
    for (seconds, errors, outcome) in [
        (1, 99, Pass),
        (1, 100, Warn),
        (600, 999, Pass),
        (600, 9999, Warn),
        (600, 10_000, Fail),
    ] {
        let mut node = Node::healthy();
        node.gpu().pcie_replays = Reading::Value(7);
        node.poll_after(30);
        node.gpu().pcie_replays = Reading::Value(7 + errors);
        assert_eq!(
            node.outcome_after(seconds, "pcie-replays"),
            outcome,
            "{errors} in {seconds} s"
        );
    }
}

#[test]
fn errors_add_up_over_quick_polls_and_a_reset_starts_afresh() {
    let mut node = Node::healthy();
    let outcomes = [5000, 0, 600, 1200].map(|count| {
        node.gpu().ecc_corrected = Reading::Value(count);
        node.outcome_after(5, "ecc-corrected")
    });
    assert_eq!(outcomes, [Pass, Pass, Warn, Fail]);
}
