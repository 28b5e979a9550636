//! Tests that were skipped because another had failed.

use super::*;

#[test]
fn they_prove_nothing() {
    let mut world = World::new("[jobs.boot]\ntests = ['sm', 'gemm-fp64']\nat-boot = true");
    let request = RunRequest {
        what: ["sm", "selftest", "gemm-fp64"]
            .map(|test| test.parse().unwrap())
            .into(),
        duration: Some(Period::hours(1)),
        ..RunRequest::default()
    };
    world.start_diag(request);
    world.interrupt_run();
    world.finish_run(|result| match result.name {
        Test::Selftest => fail_gpu_0(result),
        Test::GemmFp64 if result.subject == gpu(0).subject() => result.outcome = Outcome::Skipped,
        _ => {}
    });
    let owed = world.state.report().owed.into_iter();
    let owing = owed
        .filter(|debt| debt.cause == "boot")
        .map(|debt| debt.subject);
    assert_eq!(Vec::from_iter(owing), [gpu(0).subject()]);
}

#[test]
fn a_peer_that_fails_is_no_sign_that_gpunode_cannot_give_the_proof() {
    let mut world = World::new("schedule.needs-prolog = false");
    world.sees(&[failing("nvlink", 1, Clears::Itself)]);
    world.sees(&[Check::pass("nvlink", gpu(1).subject(), "up")]);
    world.live_with(Period::minutes(3), |result| match result.name {
        Test::Sm => fail_gpu_0(result),
        Test::Peer => result.outcome = Outcome::Skipped,
        _ => {}
    });
    let debts = world.state.owed.all();
    assert!(world.started.len() >= 2, "{:?}", world.started);
    assert!(!debts.iter().any(|debt| debt.cannot_be_given()));
}
