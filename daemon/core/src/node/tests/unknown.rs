//! With `on-unknown = "refuse"`, an unknown node is out of service as a drained one is.

use super::*;

/// A node whose boot test has come to no result twice.
fn refused() -> World {
    let mut world = World::new(
        "scheduler.on-unknown = 'refuse'\n[jobs.boot]\ntests = ['quick']\nat-boot = true",
    );
    world.finish_run(blind);
    world.wait(Period::seconds(2));
    world.finish_run(blind);
    assert_eq!(world.verdict(), Verdict::Unknown);
    world
}

#[test]
fn it_is_tested_again_although_no_prolog_has_run() {
    let mut world = refused();
    world.live(Period::minutes(10));
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_daemon_that_starts_on_it_does_not_spare_it_the_boot_test() {
    let world = refused();
    let start = start(1, Role::Daemon { taking_jobs: true });
    let config = Arc::clone(&world.state.config);
    let mut state = State::new(start, config, world.state.records(), world.now);
    state.step(Event::Tick, world.now);
    assert_eq!(state.report().reason, "boot test pending");
}

#[test]
fn a_test_that_could_not_tell_is_run_again_although_no_entry_has_it() {
    let mut world = World::new("scheduler.on-unknown = 'refuse'");
    world.diag("gemm-fp32", blind);
    assert_eq!(world.verdict(), Verdict::Unknown);
    world.live(Period::minutes(10));
    assert_eq!(world.started, ["gemm-fp32", "gemm-fp32"]);
    assert_eq!(world.verdict(), Verdict::Healthy);
}
