use super::*;

fn booting(role: Role, alter: impl FnOnce(&mut World)) -> World {
    let mut world = World::before_first_look(Config::default(), role);
    alter(&mut world);
    world.tick();
    world
}

#[test]
fn ready_waits_for_the_boot_test_once_per_boot() {
    let mut world = booting(IDLE_DAEMON, |_| {});
    assert_eq!(
        (world.ready, world.judged()),
        (false, (Verdict::Drained, "boot test pending".into()))
    );
    world.pass_run();
    assert_eq!((world.ready, world.verdict()), (true, Verdict::Healthy));

    world.restart();
    assert_eq!((world.ready, world.started.len()), (true, 1));
    world.reboot();
    assert!(!world.ready);
    assert_eq!(world.started, ["quick gemm-fp64", "quick gemm-fp64"]);
}

#[test]
fn past_the_deadline_the_daemon_is_ready_and_the_node_stays_drained() {
    let mut world = booting(IDLE_DAEMON, |world| world.sight.settling = true);
    world.wait(Period::minutes(4));
    assert!(!world.ready);
    world.wait(Period::minutes(1));
    assert_eq!(
        (world.ready, world.judged().1.as_str()),
        (true, "boot test pending")
    );

    world.sight.settling = false;
    world.sees(&[]);
    world.pass_run();
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_node_that_is_taking_jobs_gets_no_boot_test() {
    let scheduler_runs = booting(Role::Daemon { taking_jobs: true }, |_| {});
    let gpu_is_busy = booting(IDLE_DAEMON, |world| world.sight.gpus[1].busy = true);
    let job_has_claim = booting(IDLE_DAEMON, |world| {
        world.state.claims.jobs = claims_on(vec![gpu(0).pci])
    });
    for world in [scheduler_runs, gpu_is_busy, job_has_claim] {
        assert_eq!(
            (world.ready, world.verdict(), world.started.len()),
            (true, Verdict::Healthy, 0)
        );
    }
}

#[test]
fn a_node_without_a_driver_boots_at_once_and_is_tested_when_it_has_one() {
    let mut world = booting(IDLE_DAEMON, |world| world.sight.driver_answers = false);
    assert_eq!(
        (world.ready, world.verdict(), world.started.len()),
        (true, Verdict::Unknown, 0)
    );
    world.sight.driver_answers = true;
    world.sees(&[]);
    assert_eq!(world.started, ["quick gemm-fp64"]);
}

#[test]
fn an_interrupted_boot_test_proves_nothing_and_runs_again_at_once() {
    let mut world = booting(IDLE_DAEMON, |_| {});
    world.finish_run(|result| {
        if result.subject == gpu(1).subject() {
            interrupt(result);
        }
    });
    world.tick();
    assert_eq!(
        (world.ready, world.verdict(), world.tested_gpus()),
        (false, Verdict::Drained, vec![1])
    );
    world.pass_run();
    assert_eq!((world.ready, world.verdict()), (true, Verdict::Healthy));
}

#[test]
fn a_boot_test_that_gpunode_cannot_give_leaves_the_node_unknown_until_it_can() {
    let mut world = booting(IDLE_DAEMON, |_| {});
    world.live_with(Period::minutes(2), |result| {
        result.outcome = Outcome::Skipped
    });
    assert_eq!((world.ready, world.verdict()), (true, Verdict::Unknown));
    world.diag("standard", |_| {});
    assert_eq!(world.verdict(), Verdict::Healthy);
}

#[test]
fn a_failure_that_is_being_confirmed_keeps_a_node_out_but_takes_none_out() {
    let silent = Check {
        unconfirmed: true,
        ..Check::warn("driver", Subject::NODE, "no answer")
    };
    let mut world = booting(IDLE_DAEMON, |world| {
        world.sight.checks = vec![silent.clone()]
    });
    world.pass_run();
    assert_eq!(
        world.judged(),
        (Verdict::Drained, "confirming driver".into())
    );
    world.sees(&[]);
    world.sees(&[silent]);
    assert_eq!(world.verdict(), Verdict::Degraded);
}

#[test]
fn a_killed_daemon_or_an_orderly_shutdown_blames_no_run() {
    let mut world = booting(IDLE_DAEMON, |_| {});
    world.restart();
    world.send(Event::Stopping);
    assert!(world.stop_asked);
    world.interrupt_run();
    world.restart();
    world.pass_run();
    assert_eq!(
        (world.verdict(), world.started.len()),
        (Verdict::Healthy, 3)
    );
}

#[test]
fn a_new_driver_is_probed_before_the_gate_opens() {
    let mut world = booting(IDLE_DAEMON, |world| {
        drop(world.sight.versions.insert("module".into(), "570".into()))
    });
    world.pass_run();
    world.sight.versions.insert("module".into(), "580".into());
    world.reboot();
    world.pass_run();
    assert!(!world.ready);
    world.pass_run();
    assert!(world.ready);
    assert_eq!(world.started[1..], ["quick gemm-fp64", "toolchain"]);
}

#[test]
fn a_gpu_that_runs_nothing_owes_its_boot_test_once_it_can_unless_a_job_set_it_up() {
    let closings: [fn(&mut Gpu); 2] = [
        |gpu| gpu.mig_instances = Some(Vec::new()),
        |gpu| gpu.readings.compute_mode = Some(crate::gpu::ComputeMode::Prohibited),
    ];
    for close in closings {
        for (claims, verdict) in [
            (vec![], Verdict::Drained),
            (vec![gpu(1).pci], Verdict::Healthy),
        ] {
            let mut world = booting(IDLE_DAEMON, |world| close(&mut world.sight.gpus[1]));
            world.pass_run();
            assert_eq!((world.ready, world.verdict()), (true, Verdict::Healthy));
            world.state.claims.jobs = claims_on(claims);
            world.tick();
            world.sight.gpus[1] = gpu(1);
            world.sees(&[]);
            assert_eq!(world.verdict(), verdict);
        }
    }
}

#[test]
fn a_job_that_came_in_while_the_first_survey_was_stuck_spares_no_boot_test() {
    let mut world = World::before_first_look(Config::default(), IDLE_DAEMON);
    world.state.step(Event::Tick, world.now);
    world.wait(Period::minutes(11));
    assert_eq!(world.verdict(), Verdict::Unknown);
    world.state.claims.jobs = claims_on(vec![gpu(0).pci]);
    world.tick();
    world.state.assessed(world.sight.clone());
    assert_eq!(world.judged().1, "boot test pending");
}
