//! What must hold after any order of events.

use proptest::{
    prelude::*,
    test_runner::{Config as Runs, RngSeed},
};

use super::*;
use crate::scheduler::Claims;

#[derive(Debug, Clone)]
enum Happening {
    Sees(u32, Outcome, Clears),
    Waits(u64),
    RunEnds(Outcome),
    Busy(u32, bool),
    Claimed(u32),
    Command(Command),
    Restart,
    Reboot,
}

fn happening() -> impl Strategy<Value = Happening> {
    let outcome = || proptest::sample::select(Outcome::ALL);
    let standard = Selection::Profile(crate::catalogue::Profile::Standard);
    let rules = vec![
        Clears::Itself,
        retest(Test::Memory, 10),
        Clears::Reboot { test: standard },
        Clears::Operator,
    ];
    let commands = vec![
        Command::Drain {
            reason: "work".into(),
        },
        Command::Resume,
        Command::Pause {
            reason: "upgrade".into(),
        },
        Command::Unpause,
        Command::Clear {
            id: "ecc-0000:00:00".into(),
        },
        Command::Drill {
            code: 79,
            gpu: String::new(),
        },
        Command::ClearDrills,
        Command::AcceptInventory,
        Command::StartRun(RunRequest {
            what: vec![standard],
            ..RunRequest::default()
        }),
        Command::CancelRun { run: String::new() },
    ];
    prop_oneof![
        4 => (0..2_u32, outcome(), proptest::sample::select(rules)).prop_map(|(gpu, outcome, clears)| Happening::Sees(gpu, outcome, clears)),
        3 => (1..100_000_u64).prop_map(Happening::Waits),
        3 => outcome().prop_map(Happening::RunEnds),
        1 => (0..2_u32, any::<bool>()).prop_map(|(gpu, busy)| Happening::Busy(gpu, busy)),
        1 => (0..3_u32).prop_map(Happening::Claimed),
        4 => proptest::sample::select(commands).prop_map(Happening::Command),
        1 => Just(Happening::Restart),
        1 => Just(Happening::Reboot),
    ]
}

fn happen(world: &mut World, happening: &Happening) {
    match happening.clone() {
        Happening::Sees(gpu, Outcome::Fail, clears) => world.sees(&[failing("ecc", gpu, clears)]),
        Happening::Sees(index, outcome, _) => world.sees(&[Check {
            outcome,
            ..Check::pass("ecc", gpu(index).subject(), "seen")
        }]),
        Happening::Waits(seconds) => world.wait(Period::seconds(seconds)),
        Happening::RunEnds(_) if world.running.is_none() => {}
        Happening::RunEnds(Outcome::Fail) => world.finish_run(fail_gpu_0),
        Happening::RunEnds(Outcome::Skipped) => world.interrupt_run(),
        Happening::RunEnds(outcome) => world.finish_run(|result| result.outcome = outcome),
        Happening::Busy(gpu, busy) => world.sight.gpus[gpu as usize].busy = busy,
        Happening::Claimed(index) => world.send(Event::Claims(Claims {
            prolog_seen: true,
            jobs: claims_on([gpu(index).pci].into()),
        })),
        Happening::Command(command) => drop(world.command(command)),
        Happening::Restart => world.restart(),
        Happening::Reboot => world.reboot(),
    }
}

proptest! {
    #![proptest_config(Runs { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Runs::default() })]

    #[test]
    fn no_order_of_events_returns_a_node_that_must_stay_out(story in proptest::collection::vec(happening(), 1..60)) {
        let mut world = World::before_first_look(Config::default(), IDLE_DAEMON);
        // Kept apart from the state machine's own records.
        let (mut operator_drained, mut rma_candidate) = (false, false);
        for happening in &story {
            let paused = world.state.report().pause.is_some();
            happen(&mut world, happening);
            match happening {
                Happening::Command(Command::Drain { .. }) => operator_drained = true,
                Happening::Command(Command::Resume) => operator_drained = false,
                Happening::Sees(1, Outcome::Fail, Clears::Operator) if !paused => rma_candidate = true,
                _ => {}
            }
            let report = world.state.report();
            if operator_drained || rma_candidate || !report.faults.is_empty() {
                prop_assert_eq!(report.verdict, Verdict::Drained);
            }
            prop_assert!(!rma_candidate || world.fault_ids().contains(&"ecc-0000:01:00".into()));
            if report.verdict == Verdict::Healthy {
                prop_assert!(!report.gpus.is_empty() && report.checks.iter().all(|check| check.outcome <= Outcome::Pass));
            }
        }
    }

    #[test]
    fn no_scheduled_run_starts_on_a_gpu_that_is_taken_or_during_a_pause(story in proptest::collection::vec(happening(), 1..60)) {
        let mut world = World::before_first_look(Config::default(), IDLE_DAEMON);
        for happening in &story {
            let runs_before = world.started.len();
            happen(&mut world, happening);
            let Some(run) = world.state.runs[Lane::Main].running().filter(|_| world.started.len() > runs_before) else { continue };
            prop_assert!(world.state.report().pause.is_none());
            prop_assert!(run.is_diag() || run.order.gpus.iter().all(|gpu| !gpu.busy && !world.state.claims.cover(gpu.pci)));
        }
    }
}
