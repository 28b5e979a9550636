//! Retests that must not end their fault.

use super::*;
use crate::catalogue::Profile;

fn found_by_comparison(result: &mut TestResult) {
    fail_gpu_0(result);
    if let Some(advice) = &mut result.advice {
        advice.needs_siblings = true;
    }
}

#[test]
fn a_fault_found_by_comparison_is_retested_only_beside_an_idle_gpu_of_its_model() {
    let mut world = World::before_first_look(config("schedule.needs-prolog = false"), IDLE_DAEMON);
    world.sight.gpus.push(Gpu {
        name: "A100".into(),
        ..gpu(2)
    });
    world.tick();
    world.diag("gemm-fp64", found_by_comparison);
    world.sight.gpus[1].busy = true;
    world.live(Period::hours(1));
    world.start_diag(RunRequest {
        what: vec![Selection::Test(Test::GemmFp64)],
        gpus: vec!["0".into(), "2".into()],
        ..RunRequest::default()
    });
    world.pass_run();
    assert_eq!(
        (world.verdict(), world.started.len()),
        (Verdict::Drained, 2)
    );

    world.sight.gpus[1].busy = false;
    world.sees(&[]);
    assert_eq!(world.tested_gpus(), [0, 1]);
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_gpu_without_a_sibling_is_retested_alone() {
    let mut world = World::new("");
    world.sight.gpus[1].name = "A100".into();
    world.diag("memory", found_by_comparison);
    world.live(Period::minutes(6));
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_retest_that_is_still_slow_or_fails_ends_nothing() {
    for (outcome, slow) in [(Outcome::Warn, true), (Outcome::Fail, false)] {
        let mut world = World::new("");
        world.diag("memory", found_by_comparison);
        world.diag("memory", |result| {
            (result.outcome, result.facts.slow) = (outcome, slow)
        });
        assert_eq!(world.fault_ids(), ["memory-0000:00:00"], "{outcome}");
    }
}

#[test]
fn a_retest_that_skipped_a_family_ends_nothing() {
    let mut world = World::new("");
    world.diag("sm", fail_gpu_0);
    world.diag("sm", |result| {
        result.outcome = Outcome::Warn;
        result.facts.left_out = true;
    });
    assert_eq!(world.fault_ids(), ["sm-0000:00:00"]);
    world.diag("sm", |result| result.outcome = Outcome::Warn);
    assert_eq!(world.fault_ids(), [""; 0]);
}

#[test]
fn a_bad_optional_toolkit_keeps_no_fault_standing() {
    let mut world = World::new("");
    world.diag("toolchain", found_by_comparison);
    world.diag("toolchain", |result| result.outcome = Outcome::Fail);
    assert_eq!(world.verdict(), Verdict::Degraded);
}

#[test]
fn a_fault_that_shows_in_the_survey_after_its_retest_never_closes() {
    let clears = Clears::Retest {
        test: Selection::Profile(Profile::Standard),
        at_least: None,
    };
    let failure = failing("ecc-corrected", 0, clears);
    let (name, subject) = (&failure.name, gpu(0).subject());
    for after in [
        failure.clone(),
        Check::warn(name, subject.clone(), "seen in 1 of the 3 polls needed"),
        Check::unknown(name, subject.clone(), "cannot read it"),
    ] {
        let mut world = World::new("");
        world.sees(std::slice::from_ref(&failure));
        let fault = world.state.report().faults;
        world.sees(&[]);
        world.wait(Period::minutes(6));
        world.sight.checks = vec![after];
        world.pass_run();
        assert_eq!(world.state.report().faults, fault);

        world.sees(&[]);
        world.live(Period::minutes(11));
        assert_eq!(world.verdict(), Verdict::Healthy);
    }
}

#[test]
fn a_retest_that_cannot_tell_backs_off() {
    let mut world = World::new("");
    world.diag("memory", fail_gpu_0);
    world.live_with(Period::hours(6), blind);
    assert_eq!(
        (world.verdict(), world.started.len()),
        (Verdict::Drained, 1 + 6)
    );
}
