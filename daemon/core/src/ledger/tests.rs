use jiff::Timestamp;

use super::*;
use crate::scheduler::Kind;

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(second).unwrap()
}

fn span(from: i64, to: i64) -> Span {
    Span {
        from: at(from),
        to: at(to),
    }
}

fn job(id: &str, uid: u32, from: i64, to: i64) -> Job {
    Job {
        scheduler: Kind::Slurm,
        id: id.into(),
        array_task: None,
        restarts: None,
        user: None,
        uid: Some(uid),
        gpus: vec![Card {
            index: 5,
            pci: "0000:05:00.0".parse().unwrap(),
            uuid: "GPU-5".into(),
        }],
        start: at(from),
        end: Some(at(to)),
        ending: Ending::Exit(1),
    }
}

fn pass(second: i64) -> Tested {
    Tested {
        gpu: "GPU-5".into(),
        began: at(second),
        tests: "quick".into(),
        failure: None,
    }
}

fn failure(second: i64, last_passed: i64) -> Tested {
    let failure = Failure {
        meaning: "wrong".into(),
        last_passed: Some(at(last_passed)),
        is_wrong_answer: true,
    };
    Tested {
        failure: Some(failure),
        ..pass(second)
    }
}

fn sign(weight: Weight, uid: Option<u32>, job: Option<&str>) -> Sign {
    Sign {
        gpu: Some("GPU-5".into()),
        topic: "xid".into(),
        span: span(150, 150),
        weight,
        text: "Xid".into(),
        count: 1,
        process: Some("secret".into()),
        owner: Owner {
            uid,
            job: job.map(String::from),
        },
    }
}

/// Of job 1, which user 7 runs from 100 to 200.
fn traced(tests: &[Tested], signs: &[Sign], others: &[Job]) -> Trace {
    let around = Surroundings {
        signs: signs.to_vec(),
        tests: tests.to_vec(),
        others: others.to_vec(),
        watched: vec![span(0, 1000)],
    };
    trace(&job("1", 7, 100, 200), &around, at(1000))
}

#[test]
fn clean_needs_a_pass_on_both_sides() {
    for (tests, expected) in [
        (vec![pass(90), pass(201)], Conclusion::Clean),
        (vec![pass(90)], Conclusion::Unknown),
        (vec![pass(201)], Conclusion::Unknown),
        (vec![pass(90), pass(150)], Conclusion::Unknown),
        (
            vec![pass(80), failure(90, 80), pass(201)],
            Conclusion::Unknown,
        ),
        (vec![pass(90), failure(201, 90)], Conclusion::Hardware),
        // The same test passed after the job, so the defect came later.
        (
            vec![pass(90), pass(201), failure(300, 201)],
            Conclusion::Clean,
        ),
        (
            vec![pass(90), pass(201), failure(300, 50)],
            Conclusion::Unknown,
        ),
    ] {
        assert_eq!(traced(&tests, &[], &[]).conclusion, expected, "{tests:?}");
    }
}

#[test]
fn a_failed_test_is_blamed_only_on_the_last_job_that_had_the_gpu_to_itself() {
    let tests = [pass(90), failure(300, 90)];
    for (other, expected) in [
        (job("2", 8, 92, 99), Conclusion::Hardware),
        (job("2", 8, 210, 290), Conclusion::Unknown),
        (job("2", 8, 120, 130), Conclusion::Unknown),
        (job("2", 8, 310, 320), Conclusion::Hardware),
    ] {
        assert_eq!(
            traced(&tests, &[], std::slice::from_ref(&other)).conclusion,
            expected,
            "{other:?}"
        );
    }
}

#[test]
fn where_claims_overlap_only_the_process_says_whose_a_record_is() {
    use Conclusion::*;
    let proofs = [pass(90), pass(300)];
    let (stranger, own) = (job("2", 8, 120, 180), job("2", 7, 120, 180));
    for (other, uid, named, of_program, of_hardware) in [
        (None, None, None, Application, Hardware),
        (None, Some(0), None, Application, Hardware),
        (None, Some(8), None, Unknown, Hardware),
        (Some(&stranger), None, None, Unknown, Unknown),
        (Some(&stranger), Some(0), None, Unknown, Unknown),
        (Some(&stranger), Some(7), None, Application, Hardware),
        (Some(&stranger), Some(8), None, Clean, Unknown),
        // A user cannot pass an error on to another user's job.
        (Some(&stranger), Some(8), Some("1"), Clean, Unknown),
        (Some(&own), Some(7), None, Unknown, Unknown),
        (Some(&own), Some(7), Some("1"), Application, Hardware),
        (Some(&own), Some(7), Some("2"), Clean, Unknown),
    ] {
        let others = Vec::from_iter(other.cloned());
        let of = |weight| traced(&proofs, &[sign(weight, uid, named)], &others);
        let program = of(Weight::Application);
        assert_eq!(
            (program.conclusion, of(Weight::Hardware).conclusion),
            (of_program, of_hardware),
            "{other:?} {uid:?} {named:?}"
        );
        let names_the_program = program
            .evidence
            .iter()
            .any(|item| item.text.contains("secret"));
        assert_eq!(names_the_program, of_program == Application);
    }
}

#[test]
fn the_hardware_outweighs_a_programs_error_that_it_may_have_caused() {
    let error = sign(Weight::Application, None, None);
    let after = |test| traced(&[pass(90), test], std::slice::from_ref(&error), &[]).conclusion;
    assert_eq!(after(pass(201)), Conclusion::Application);
    assert_eq!(after(failure(201, 90)), Conclusion::Hardware);
    let both = [error.clone(), sign(Weight::Doubt, None, None)];
    assert_eq!(
        traced(&[pass(90), pass(201)], &both, &[]).conclusion,
        Conclusion::Unknown
    );
}

#[test]
fn the_time_in_which_nobody_watched_is_said() {
    let said = |watched: &[Span]| {
        let around = Surroundings {
            watched: watched.to_vec(),
            ..Surroundings::default()
        };
        let evidence = trace(&job("1", 7, 100, 200), &around, at(1000)).evidence;
        evidence
            .into_iter()
            .find(|item| item.kind == EvidenceKind::Unwatched)
            .map(|item| item.text)
    };
    assert_eq!(said(&[span(0, 150), span(140, 300)]), None);
    let gaps = said(&[span(190, 195), span(110, 170), span(500, 600)]);
    assert_eq!(
        gaps.unwrap(),
        "gpunode was not watching for 35 s of the job"
    );
}

#[test]
fn an_id_finds_its_job_with_or_without_the_task_and_the_server() {
    let task = job("12[3].head", 7, 0, 1);
    let fits =
        ["12", "12[3]", "12[3].head", "1", "12[4]", "123"].map(|typed| task.answers_to(typed));
    assert_eq!(fits, [true, true, true, false, false, false]);
    let slurms = Job {
        array_task: Some("10_21".into()),
        ..job("31", 7, 0, 1)
    };
    let fits = ["31", "10", "10_21", "10_2"].map(|typed| slurms.answers_to(typed));
    assert_eq!(fits, [true, true, true, false]);
}

#[test]
fn each_scheduler_tells_how_its_job_ended() {
    for (scheduler, variables, expected) in [
        (
            Kind::Slurm,
            "SLURM_JOB_EXIT_CODE2=7:0 SLURM_JOB_EXIT_CODE=1792",
            Ending::Exit(7),
        ),
        (Kind::Slurm, "SLURM_JOB_EXIT_CODE2=0:11", Ending::Signal(11)),
        (
            Kind::Slurm,
            "SLURM_JOB_EXIT_CODE2=0:0 SLURM_JOB_DERIVED_EC=256",
            Ending::Exit(1),
        ),
        (
            Kind::Slurm,
            "SLURM_JOB_EXIT_CODE=0 SLURM_JOB_DERIVED_EC=0",
            Ending::Exit(0),
        ),
        (Kind::Slurm, "SLURM_JOB_EXIT_CODE2=x", Ending::Untold),
        (Kind::Pbs, "PBS_EXIT_STATUS=271", Ending::Signal(15)),
        (Kind::Pbs, "PBS_EXIT_STATUS=-3", Ending::Untold),
        (Kind::Lsf, "LSB_JOBEXIT_STAT=512", Ending::Exit(2)),
        (Kind::GridEngine, "exit_status=3", Ending::Exit(3)),
    ] {
        let variable = |name: &str| {
            let mut settings = variables.split(' ');
            settings
                .find_map(|setting| Some(setting.strip_prefix(name)?.strip_prefix('=')?.to_owned()))
        };
        assert_eq!(
            Ending::of_epilog(scheduler, variable),
            expected,
            "{variables}"
        );
    }
}
