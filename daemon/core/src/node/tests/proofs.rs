//! What a node owes before jobs return, and what pays it.

use super::*;
use crate::{catalogue::Part, history::Kind, scheduler::Claims};

fn is_out_until_a_pass(world: &mut World, test: &str, gpus: &[u32]) {
    world.tick();
    assert_eq!(
        (world.verdict(), world.tested_gpus()),
        (Verdict::Drained, gpus.to_vec())
    );
    assert_eq!(world.started.last().unwrap(), test);
    world.interrupt_run();
    world.restart();
    world.tick();
    assert_eq!(world.verdict(), Verdict::Drained);
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

fn pause_and_unpause(world: &mut World) {
    world
        .command(Command::Pause {
            reason: "upgrade".into(),
        })
        .unwrap();
    world.command(Command::Unpause).unwrap();
}

#[test]
fn an_unpause_owes_a_test() {
    let mut world = World::new("");
    pause_and_unpause(&mut world);
    is_out_until_a_pass(&mut world, "quick", &[0, 1]);
}

#[test]
fn an_unpause_does_not_wait_for_a_job_that_outlasted_the_pause() {
    let mut world = World::new("");
    world.send(Event::Claims(Claims {
        prolog_seen: true,
        jobs: claims_on(vec![gpu(1).pci]),
    }));
    pause_and_unpause(&mut world);
    is_out_until_a_pass(&mut world, "quick", &[0]);
}

#[test]
fn a_new_driver_owes_a_test() {
    let mut world = World::new("");
    for version in ["570", "580"] {
        world.sight.versions.insert("module".into(), version.into());
        world.sees(&[]);
    }
    is_out_until_a_pass(&mut world, "quick", &[0, 1]);
}

#[test]
fn a_new_card_owes_a_test() {
    let mut world = World::new("");
    world.sight.gpus[1].uuid = "GPU-new".into();
    world.sees(&[]);
    is_out_until_a_pass(&mut world, "quick", &[1]);
}

#[test]
fn a_repair_owes_a_test_of_its_part() {
    let mut world = World::new("");
    world.sees(&[failing("pcie-width", 1, Clears::Itself)]);
    world.sees(&[Check::pass("pcie-width", gpu(1).subject(), "x16")]);
    is_out_until_a_pass(&mut world, "quick pcie", &[1]);
}

#[test]
fn clear_owes_the_test_that_failed() {
    let mut world = World::new("");
    world.diag("gemm-fp64", fail_gpu_0);
    assert!(
        world
            .clear("gemm-fp64-0000:00:00")
            .ends_with("once gemm-fp64 has passed")
    );
    is_out_until_a_pass(&mut world, "gemm-fp64", &[0]);
}

#[test]
fn an_nvlink_fault_ends_only_with_direct_traffic_to_every_other_gpu() {
    let mut world = World::new("");
    let mut failure = failing(
        "nvlink-errors",
        0,
        Clears::Retest {
            test: "standard".parse().unwrap(),
            at_least: None,
        },
    );
    failure.advice.as_mut().unwrap().part = Some(Part::Nvlink);
    world.sees(&[failure]);
    world.sees(&[]);
    world.start_diag(RunRequest {
        what: vec!["standard".parse().unwrap()],
        gpus: vec!["0".into()],
        ..RunRequest::default()
    });
    world.pass_run();
    world.diag("standard", |result| result.facts.direct = false);
    assert_eq!(world.verdict(), Verdict::Drained);
    world.wait(Period::minutes(6));
    assert_eq!(world.tested_gpus(), [0, 1]);
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_run_that_began_before_the_debt_does_not_pay_it() {
    let mut world = World::new("");
    world.sees(&[failing("inforom", 1, Clears::Operator)]);
    world.sees(&[]);
    world.start_diag(RunRequest {
        what: vec!["standard".parse().unwrap()],
        ..RunRequest::default()
    });
    world.clear("inforom-0000:01:00");
    world.pass_run();
    is_out_until_a_pass(&mut world, "quick", &[1]);
}

#[test]
fn a_routine_run_gives_way_to_a_test_that_jobs_wait_for() {
    let mut world =
        World::new("schedule.needs-prolog = false\n[jobs.long]\ntests = ['power']\nevery = '1d'");
    world.sees(&[failing("inforom", 1, Clears::Operator)]);
    world.sight.checks.clear();
    world.wait(Period::days(1));
    world.clear("inforom-0000:01:00");
    assert!(world.stop_asked);
}

#[test]
fn an_operator_may_waive_a_proof_and_the_history_says_so() {
    let mut world = World::new("");
    pause_and_unpause(&mut world);
    world.clear("proof-0000:00:00");
    assert_eq!(world.verdict(), Verdict::Drained);
    world.clear("proof");
    assert_eq!(world.verdict(), Verdict::Healthy);
    assert_eq!(
        world.told(Kind::Proof).last(),
        Some(&"quick, owed after a pause, was waived by alice")
    );
}

#[test]
fn a_clock_that_was_set_back_while_the_daemon_was_down_delays_no_retest() {
    let mut world = World::new("");
    world.diag("memory", fail_gpu_0);
    world.now.wall -= jiff::SignedDuration::from_hours(24);
    world.restart();
    world.live(Period::minutes(6));
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn observe_only_keeps_no_node_out_for_a_test() {
    let mut world = World::new("node.observe-only = true\nschedule.needs-prolog = false");
    pause_and_unpause(&mut world);
    world.tick();
    assert_eq!(
        (world.verdict(), world.tested_gpus()),
        (Verdict::Healthy, vec![0, 1])
    );
}
