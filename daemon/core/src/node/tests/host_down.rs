//! A host that goes down under a test.

use super::*;

const BURN_IN: &str = "schedule.needs-prolog = false\n[jobs.burn]\ntests = ['burn-in']\nevery = '1d'\nduration = '1h'";

fn after_one_death() -> World {
    let mut world = World::new(BURN_IN);
    world.wait(Period::days(1));
    world.reboot();
    world.tick();
    world
}

#[test]
fn the_test_is_rerun_out_of_service_and_the_gate_does_not_wait_for_it() {
    let mut world = after_one_death();
    let rerun = &world.running.as_ref().unwrap().request;
    assert_eq!(
        (world.started.len(), rerun.duration),
        (2, Some(Period::hours(1)))
    );
    assert_eq!((world.ready, world.verdict()), (true, Verdict::Drained));
    world.pass_run();
    assert_eq!(
        (world.verdict(), world.started.len()),
        (Verdict::Healthy, 2)
    );
}

#[test]
fn a_shorter_test_does_not_stand_in_for_it() {
    let mut world = after_one_death();
    world
        .command(Command::CancelRun { run: String::new() })
        .unwrap();
    world.interrupt_run();
    world.start_diag(RunRequest {
        what: vec!["burn-in".parse().unwrap()],
        duration: Some(Period::minutes(10)),
        ..RunRequest::default()
    });
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Drained);
    world.clear("job-burn");
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_second_death_waits_for_an_operator_and_nothing_runs_meanwhile() {
    let mut world = after_one_death();
    world.reboot();
    world.live(Period::days(2));
    assert_eq!(
        (world.judged().1.as_str(), world.started.len()),
        ("job-burn inspect", 2)
    );

    world.clear("job-burn");
    world.tick();
    assert_eq!(
        (world.verdict(), &world.started[2..]),
        (Verdict::Drained, &["quick".to_owned()][..])
    );
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn shmoo_is_never_rerun() {
    let mut world = World::new("");
    world
        .command(Command::Drain {
            reason: "shmoo".into(),
        })
        .unwrap();
    world.start_diag(RunRequest {
        what: vec![Selection::Test(Test::Shmoo)],
        allow_clock_changes: true,
        ..RunRequest::default()
    });
    world.reboot();
    world.live(Period::hours(1));
    assert_eq!(
        (world.fault_ids(), world.started.len()),
        (vec!["job-diag".to_owned()], 1)
    );
}
