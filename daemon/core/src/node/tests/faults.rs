use super::*;
use crate::{catalogue::Profile, finding::Expectation, history::Kind};

const NO_RETESTS: &str = "faults.retest-after = '300d'";

fn with_fault(toml: &str, clears: Clears) -> World {
    let mut world = World::new(toml);
    world.sees(&[failing("ecc", 0, clears)]);
    world.sees(&[Check::pass("ecc", gpu(0).subject(), "none new")]);
    world
}

fn after_reboot() -> Clears {
    Clears::Reboot {
        test: Selection::Profile(Profile::Standard),
    }
}

#[test]
fn missing_data_never_clears_a_fault() {
    let mut world = World::new("");
    world.sees(&[failing("ecc", 0, Clears::Itself)]);
    let another_card = Subject {
        gpu: Some("GPU-new".into()),
        ..gpu(0).subject()
    };
    for check in [
        Check::skipped("ecc", gpu(0).subject(), "unsupported"),
        Check::unknown("ecc", gpu(0).subject(), "no answer"),
        Check::pass("ecc", gpu(1).subject(), "fine"),
        Check::pass("ecc", another_card, "fine"),
        Check::pass("temperature", gpu(0).subject(), "fine"),
    ] {
        world.sees(&[check]);
        assert_eq!(world.verdict(), Verdict::Drained);
    }
    world.sees(&[Check::pass("ecc", gpu(0).subject(), "fine")]);
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn neither_a_reboot_nor_a_burn_in_clears_an_rma_candidate() {
    let mut world = with_fault("", Clears::Operator);
    world.reboot();
    world.diag("burn-in", |_| {});
    assert_eq!(world.verdict(), Verdict::Drained);
    world
        .command(Command::Clear {
            id: "ECC-0000:00:00".into(),
        })
        .unwrap();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn clear_is_refused_while_the_check_fails_and_names_the_faults_for_a_wrong_id() {
    let mut world = World::new("");
    world.sees(&[failing("headless", 1, Clears::Itself)]);
    let mut refusal = |id: &str| {
        world
            .command(Command::Clear { id: id.into() })
            .unwrap_err()
            .to_string()
    };
    assert!(refusal("headless-0000:01:00").contains("come straight back"));
    assert!(refusal("headless").ends_with("these stand: headless-0000:01:00"));
}

#[test]
fn only_the_same_test_passing_for_as_long_clears_its_fault() {
    let mut world = World::new(NO_RETESTS);
    world.diag("gemm-fp64", fail_gpu_0);
    world.diag("memory", |_| {});
    world.diag("gemm-fp64", |result| result.seconds = 59.0);
    world.diag("gemm-fp64", interrupt);
    world.diag("gemm-fp64", |result| result.outcome = Outcome::Skipped);
    world.start_diag(RunRequest {
        what: vec![Selection::Test(Test::GemmFp64)],
        gpus: vec!["1".into()],
        ..RunRequest::default()
    });
    world.pass_run();
    assert_eq!(world.fault_ids(), ["gemm-fp64-0000:00:00"]);

    world.diag("gemm-fp64", |result| result.seconds = 60.0);
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn the_node_returns_by_itself_after_its_retest() {
    let mut world = World::new("");
    world.diag("memory", fail_gpu_0);
    world.wait(Period::minutes(4));
    assert!(world.running.is_none());
    world.wait(Period::minutes(2));
    assert_eq!(world.tested_gpus(), [0]);
    assert!(world.running.as_ref().unwrap().request.duration > Some(Period::seconds(60)));
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_fault_seen_again_during_its_retest_stands() {
    let mut world = with_fault("", retest(Test::Memory, 1));
    world.wait(Period::minutes(6));
    world.sees(&[failing("ecc", 0, retest(Test::Memory, 1))]);
    world.sees(&[]);
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Drained);
}

#[test]
fn a_fault_that_needs_a_reboot_waits_for_one_with_every_gpu_and_then_for_its_test() {
    let mut world = with_fault("", after_reboot());
    world.diag("standard", |_| {});
    world.restart();
    world.live(Period::hours(1));
    world.sight.gpus[1].present = false;
    world.reboot();
    world.live(Period::hours(1));
    assert_eq!(
        (world.verdict(), world.started.len()),
        (Verdict::Drained, 1)
    );

    world.sight.gpus[1].present = true;
    world.reboot();
    world.tick();
    assert_eq!(
        (world.verdict(), world.tested_gpus()),
        (Verdict::Drained, vec![0])
    );
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn quick_does_not_stand_in_for_standard() {
    let mut world = with_fault(
        NO_RETESTS,
        Clears::Retest {
            test: Selection::Profile(Profile::Standard),
            at_least: None,
        },
    );
    world.diag("quick", |_| {});
    assert_eq!(world.verdict(), Verdict::Drained);
    world.diag("burn-in", |_| {});
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_fault_that_keeps_coming_back_waits_for_a_person() {
    let mut world = World::new("");
    let mut flap = |pause| {
        world.wait(pause);
        world.sees(&[failing("nvlink", 0, Clears::Itself)]);
        world.sees(&[Check::pass("nvlink", gpu(0).subject(), "up")]);
        world.live(Period::minutes(1));
        world.verdict()
    };
    let verdicts = [
        Period::days(1),
        Period::days(31),
        Period::days(1),
        Period::days(1),
    ]
    .map(&mut flap);
    assert_eq!(
        verdicts,
        [
            Verdict::Healthy,
            Verdict::Healthy,
            Verdict::Healthy,
            Verdict::Drained
        ]
    );
    assert_eq!(
        world.state.report().faults[0].summary,
        "broken; 3 times in 30d"
    );
    world
        .command(Command::Clear {
            id: "nvlink-0000:00:00".into(),
        })
        .unwrap();
    world.live(Period::minutes(1));
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn hardware_that_fails_its_retests_is_not_tested_until_it_passes_by_luck() {
    let mut world = World::new("");
    world.diag("memory", fail_gpu_0);
    for _ in 0..100 {
        world.wait(Period::hours(1));
        if world.running.is_some() {
            world.finish_run(fail_gpu_0);
        }
    }
    assert_eq!(
        (world.started.len(), world.verdict()),
        (3, Verdict::Drained)
    );
}

#[test]
fn a_bad_optional_toolkit_degrades_until_every_route_has_passed() {
    let mut world = World::new("");
    world.diag("toolchain", |result| result.outcome = Outcome::Fail);
    world.diag("quick", |_| {});
    world.start_diag(RunRequest {
        what: vec![Selection::Test(Test::Toolchain)],
        cuda: Some("/opt/good".into()),
        ..RunRequest::default()
    });
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Degraded);
    world.diag("standard", |_| {});
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_diag_in_which_nothing_ran_is_not_healthy() {
    let mut world = World::new("");
    world.diag("memory", interrupt);
    assert_eq!(
        world.state.run_status(0).unwrap().report.unwrap().verdict,
        Verdict::Unknown
    );
}

#[test]
fn quick_answers_its_own_unknown_result_but_not_that_of_every_route() {
    let mut world = World::new("");
    let jit_is_blind = |result: &mut TestResult| {
        if result.name == Test::Toolchain {
            blind(result);
            result.facts.partial = true;
        }
    };
    world.diag("quick", jit_is_blind);
    world.diag("quick", |_| {});
    assert_eq!(world.verdict(), Verdict::Healthy);

    world.diag("toolchain", blind);
    world.diag("quick", jit_is_blind);
    world.diag("quick", |_| {});
    assert_eq!(world.verdict(), Verdict::Unknown);
    world.diag("toolchain", |_| {});
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn trying_another_toolkit_or_mpi_marks_the_node_only_for_its_card_or_driver() {
    let other = Some("/opt/other".to_owned());
    let request = |test| RunRequest {
        what: vec![Selection::Test(test)],
        ..RunRequest::default()
    };
    let toolkit = RunRequest {
        cuda: other.clone(),
        ..request(Test::Toolchain)
    };
    let mpi = RunRequest {
        mpicc: other,
        ..request(Test::Mpi)
    };
    let mut world = World::new("");
    for request in [mpi, toolkit.clone()] {
        world.start_diag(request);
        world.finish_run(|result| result.outcome = Outcome::Fail);
        assert_eq!(
            (world.diag_report().verdict, world.verdict()),
            (Verdict::Degraded, Verdict::Healthy)
        );
    }
    world.start_diag(toolkit);
    world.finish_run(fail_gpu_0);
    assert_eq!(world.verdict(), Verdict::Drained);
}

#[test]
fn a_diag_that_loses_a_gpu_is_cut_short_unless_that_gpu_was_busy_from_the_start() {
    for (seconds, verdict) in [(0.0, Verdict::Healthy), (4.0, Verdict::Unknown)] {
        let mut world = World::new("");
        world.diag("memory", |result| {
            if result.subject == gpu(1).subject() {
                interrupt(result);
                result.seconds = seconds;
            }
        });
        let report = world.diag_report();
        assert_eq!((report.verdict, report.cut_short), (verdict, seconds > 0.0));
        assert_eq!(world.verdict(), Verdict::Healthy);
    }
}

#[test]
fn only_the_nodes_own_hardware_makes_a_recurring_fault() {
    for (name, blame, verdict) in [
        ("driver", Blame::Driver, Verdict::Healthy),
        ("fabric-manager", Blame::Driver, Verdict::Healthy),
        ("infiniband", Blame::Hardware, Verdict::Healthy),
        ("gpu-count", Blame::Hardware, Verdict::Healthy),
        ("site-scratch", Blame::Configuration, Verdict::Healthy),
        ("gpu", Blame::Hardware, Verdict::Drained),
    ] {
        let mut world = World::new("");
        let advice = Advice::new(blame, Remedy::Inspect, "mend it", Clears::Itself);
        for _ in 0..4 {
            world.sees(&[Check::fail(name, Subject::NODE, "broken", advice.clone())]);
            world.sees(&[Check::pass(name, Subject::NODE, "fine")]);
            world.live(Period::minutes(1));
        }
        assert_eq!(world.verdict(), verdict, "{name}");
    }
}

fn wrong_answer(result: &mut TestResult) {
    fail_gpu_0(result);
    if let Some(advice) = &mut result.advice {
        advice.wrong_answer = true;
    }
}

#[test]
fn a_wrong_answer_waits_for_an_operator_unless_the_site_trusts_a_retest() {
    for (toml, verdict) in [
        ("", Verdict::Drained),
        ("faults.wrong-answer = 'retest'", Verdict::Healthy),
    ] {
        let mut world = World::new(toml);
        world.diag("sm", wrong_answer);
        world.diag("sm", |_| {});
        world.reboot();
        world.live(Period::days(1));
        assert_eq!(world.verdict(), verdict);
    }
}

#[test]
fn a_failure_counts_from_the_moment_it_is_seen_and_only_once() {
    let mut world = World::new("");
    world.start_diag(RunRequest {
        what: vec![Selection::Test(Test::Sm)],
        ..RunRequest::default()
    });
    let mut failure = TestResult::new(Test::Sm, gpu(0).subject(), Outcome::Fail, "not retried");
    wrong_answer(&mut failure);
    world.send(Event::Run(
        Lane::Main,
        RunUpdate::EarlyFailure(Box::new(failure)),
    ));
    assert_eq!(world.verdict(), Verdict::Drained);
    world.finish_run(|result| {
        wrong_answer(result);
        result.detail = "repeats".into();
    });
    assert_eq!(world.state.report().faults[0].summary, "repeats");
}

#[test]
fn a_check_or_an_expectation_that_leaves_the_config_ends_its_fault() {
    let site = "[monitor.site-checks.scratch]\ncommand = 'false'";
    let mut world = World::new(&format!("tests.floors.memory = 100\n{site}"));
    world.diag("memory", |result| {
        fail_gpu_0(result);
        result
            .advice
            .iter_mut()
            .for_each(|advice| advice.rests_on = Some(Expectation::Floor));
    });
    world.sees(&[
        failing("site-scratch", 1, Clears::Itself),
        failing("inforom", 1, Clears::Operator),
    ]);
    world.sees(&[]);
    world.reload(&format!("tests.floors.memory = 100\n{site}"));
    assert_eq!(world.fault_ids().len(), 3);
    world.reload(site);
    assert_eq!(
        world.fault_ids(),
        ["site-scratch-0000:01:00", "inforom-0000:01:00"]
    );
    world.reload("monitor.skip = ['inforom']");
    assert_eq!(world.fault_ids(), [""; 0]);
}

#[test]
fn clear_all_leaves_what_would_come_straight_back() {
    let mut world = World::new("");
    world.sees(&[
        failing("ecc", 0, Clears::Operator),
        failing("headless", 1, Clears::Itself),
    ]);
    world.sees(&[failing("headless", 1, Clears::Itself)]);
    let refusal = world.command(Command::ClearAll).unwrap_err();
    assert_eq!(
        refusal.to_string(),
        "cleared 1 fault; these still stand: headless-0000:01:00"
    );
}

#[test]
fn a_new_warning_reaches_the_history_once_also_on_a_degraded_node() {
    let mut world = World::new("");
    let warnings = [0, 1].map(|index| {
        Check::warn(
            "temperature",
            gpu(index).subject(),
            format!("GPU {index} is warm"),
        )
    });
    world.sees(&warnings[..1]);
    world.sees(&warnings);
    world.restart();
    world.sees(&warnings);
    assert_eq!(
        world.told(Kind::Warning),
        [
            "temperature warn: the GPU is too hot; seen: GPU 0 is warm",
            "temperature warn: the GPU is too hot; seen: GPU 1 is warm"
        ]
    );
}

#[test]
fn next_names_the_pending_test_after_a_reboot_and_the_acceptance_after_a_swap() {
    let mut world = with_fault("", after_reboot());
    let next = |world: &World| world.state.report().faults[0].action.clone();
    assert_eq!(next(&world), "reset it");
    world.reboot();
    assert_eq!(next(&world), "the standard test must pass; it is running");
    world.interrupt_run();

    world.sight.gpus[0].uuid = "GPU-new".into();
    world.sees(&[]);
    assert!(next(&world).ends_with("inventory accept; jobs also wait for its quick test"));
}

#[test]
fn a_failure_that_was_cleared_before_its_run_ended_owes_its_test_and_does_not_return() {
    let mut world = World::new("");
    world.start_diag(RunRequest {
        what: vec![Selection::Test(Test::Sm)],
        gpus: vec!["0".into()],
        ..RunRequest::default()
    });
    let mut failure = TestResult::new(Test::Sm, gpu(0).subject(), Outcome::Pass, "wrong");
    wrong_answer(&mut failure);
    world.send(Event::Run(
        Lane::Main,
        RunUpdate::EarlyFailure(Box::new(failure)),
    ));
    world.clear("sm-0000:00:00");
    assert!(world.stop_asked);
    world.finish_run(wrong_answer);
    assert_eq!(world.judged().1, "test pending after sm was cleared");
    let retest = &world.running.as_ref().unwrap().request;
    assert!(retest.duration >= Some(Period::seconds(60)));
}
