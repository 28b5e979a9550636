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

#[test]
fn a_retired_card_that_comes_back_brings_its_rma_fault() {
    let mut world = World::new("");
    world.sees(&[failing("remap-failed", 1, Clears::Operator)]);
    let card = world.sight.gpus.remove(1);
    world.sees(&[]);
    world.command(Command::AcceptInventory).unwrap();
    world.restart();
    assert_eq!(world.verdict(), Verdict::Healthy);

    world.sight.gpus.push(card);
    world.live(Period::minutes(5));
    assert_eq!(world.fault_ids(), ["remap-failed-0000:01:00"]);
}

#[test]
fn nvlinks_that_every_gpu_loses_at_once_never_make_a_recurring_fault() {
    for (gpus, verdict) in [(0..2, Verdict::Healthy), (0..1, Verdict::Drained)] {
        let mut world = World::new("");
        for _ in 0..3 {
            world.sees(&Vec::from_iter(
                gpus.clone()
                    .map(|gpu| failing("nvlink", gpu, Clears::Itself)),
            ));
            world
                .sees(&Vec::from_iter(gpus.clone().map(|index| {
                    Check::pass("nvlink", gpu(index).subject(), "up")
                })));
            world.live(Period::minutes(2));
        }
        assert_eq!(world.verdict(), verdict);
    }
}

#[test]
fn a_new_card_is_not_spared_for_a_process_on_another() {
    let mut world = World::new("");
    world.sight.gpus[0].busy = true;
    world.sight.gpus[1].uuid = "GPU-new".into();
    world.reboot();
    assert_eq!(world.judged().1, "test pending for a new card");
}
