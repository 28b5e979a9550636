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
