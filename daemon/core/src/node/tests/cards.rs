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
