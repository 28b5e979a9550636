//! Faults that must outlast what a survey shows, and those that must not outlast their card.

use super::*;

#[test]
fn a_failure_that_is_being_confirmed_anew_does_not_end_its_fault() {
    let mut world = World::new("");
    world.sees(&[failing("nvlink", 0, Clears::Itself)]);
    world.sees(&[Check {
        unconfirmed: true,
        ..Check::warn("nvlink", gpu(0).subject(), "a link is down")
    }]);
    assert_eq!(world.fault_ids(), ["nvlink-0000:00:00"]);
}

#[test]
fn accepting_the_inventory_retires_a_card_that_was_never_in_it() {
    let mut world = World::new("");
    world.sees(&[failing("xid79", 1, Clears::Operator)]);
    world.sight.gpus[1].uuid = "GPU-new".into();
    world.sees(&[]);
    let answer = world.command(Command::AcceptInventory).unwrap();
    assert_eq!(answer, "accepted the inventory, and retired 1 card");
    assert!(world.fault_ids().is_empty());
}

#[test]
fn an_nvlink_fault_outlasts_a_pass_while_the_other_gpu_is_off_the_bus() {
    let mut world = World::new("");
    let mut failure = failing("nvlink-errors", 0, retest(Test::Sm, 1));
    failure.advice.as_mut().unwrap().part = Some(crate::catalogue::Part::Nvlink);
    world.sees(&[failure]);
    world.sight.gpus[1].present = false;
    world.sees(&[failing("gpu", 1, Clears::Itself)]);
    world.live(Period::hours(1));
    assert!(
        world
            .fault_ids()
            .contains(&"nvlink-errors-0000:00:00".into())
    );

    world.sight.gpus[1].present = true;
    world.sees(&[Check::pass("gpu", gpu(1).subject(), "answers")]);
    world.live(Period::hours(1));
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn accepting_the_inventory_forgets_the_results_of_such_a_card_too() {
    let mut world = World::new("");
    world.diag("sm", |result| {
        if result.subject == gpu(1).subject() {
            blind(result);
        }
    });
    world.sight.gpus[1].uuid = "GPU-new".into();
    world.sees(&[]);
    world.command(Command::AcceptInventory).unwrap();
    let tests = world.state.report().tests;
    assert!(tests.iter().all(|result| result.outcome == Outcome::Pass));
}
