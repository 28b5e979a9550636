//! Tests that need the whole node: when they run, and what their failures and skips bear on.

use super::*;
use crate::scheduler::{Allocation, Claim, Claims, Kind};

const RETESTS: &str = "faults.wrong-answer = 'retest'";

/// A batch job that has no GPU comes or goes.
fn set_job(world: &mut World, is_here: bool) {
    let claim = Claim {
        scheduler: Kind::Slurm,
        job: "7".into(),
        gpus: Allocation::These([].into()),
    };
    world.send(Event::Claims(Claims {
        prolog_seen: true,
        jobs: Vec::from_iter(is_here.then_some(claim)),
    }));
}

fn fail_host(result: &mut TestResult) {
    if result.name == Test::Host {
        result.outcome = Outcome::Fail;
        let advice = failing("", 0, retest(Test::Host, 0)).advice;
        result.advice = advice.map(|advice| Advice {
            wrong_answer: true,
            ..advice
        });
    }
}

fn give_way(result: &mut TestResult) {
    if result.name.entry().needs_whole_node {
        let (subject, mixed) = (result.subject.clone(), RunRequest::default());
        *result = TestResult::gave_way(result.name, subject, "a job is here", &mixed);
    }
}

#[test]
fn giving_way_holds_back_neither_a_gpus_proof_nor_the_schedule() {
    let mut world = World::new("[jobs.daily]\ntests = ['standard']\nat-boot = true\nevery = '1d'");
    world.finish_run(give_way);
    assert_eq!(
        world.judged(),
        (Verdict::Healthy, "2 GPUs, all checks passed".into())
    );
    set_job(&mut world, true);
    world.live_with(Period::days(2), give_way);
    assert!(
        (2..=4).contains(&world.started.len()),
        "{:?}",
        world.started
    );
}

#[test]
fn an_entry_with_no_other_test_waits_for_an_empty_node() {
    let mut world = World::new("[jobs.cpus]\ntests = ['host']\nevery = '1h'");
    set_job(&mut world, true);
    world.live(Period::hours(3));
    assert_eq!(world.started, [""; 0]);
    set_job(&mut world, false);
    world.live(Period::minutes(2));
    assert_eq!(world.started, ["host"]);
}

#[test]
fn a_wrong_answer_is_the_nodes_and_needs_an_operator_and_then_a_pass() {
    let mut world = World::new("[jobs.boot]\ntests = ['standard']\nat-boot = true");
    world.finish_run(fail_host);
    assert_eq!(world.fault_ids(), ["host"]);
    assert!(world.state.report().owed.is_empty(), "the GPUs have passed");
    world.diag("host", |_| {});
    assert_eq!(world.verdict(), Verdict::Drained);

    set_job(&mut world, true);
    world.clear("host");
    world.live(Period::hours(1));
    let owed = world.state.report().owed;
    assert!(
        owed[0].awaited && owed[0].next.contains("no batch job"),
        "{owed:?}"
    );
    set_job(&mut world, false);
    world.live(Period::minutes(2));
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn no_skip_ends_a_fault() {
    let mut world = World::new(RETESTS);
    world.diag("host", fail_host);
    world.diag("host", |result| result.outcome = Outcome::Skipped);
    world.diag("standard", give_way);
    assert_eq!(world.fault_ids(), ["host"]);
    world.diag("standard", |_| {});
    assert_eq!(world.verdict(), Verdict::Healthy);
}
