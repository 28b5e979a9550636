use super::*;
use crate::{faults::FaultBook, finding::Outcome, gpu::Gpu, rules::Assessment, run::TestResult};

fn card(uuid: &str) -> Gpu {
    let json = serde_json::json!({"uuid": uuid, "pci": "0000:3b:00.0", "name": "H100", "index": 0, "present": true});
    serde_json::from_value(json).unwrap()
}

/// What a run of `ran` with this one result proves of the card `GPU-a`.
fn judge(proof: &Proof, ran: &str, result: TestResult) -> Attempt {
    let seen = Assessment {
        gpus: vec![card("GPU-a")],
        driver_answers: true,
        ..Assessment::default()
    };
    let scene = Scene {
        seen: &seen,
        boot_id: "boot",
        failures: &FaultBook::default(),
    };
    let request = RunRequest {
        what: vec![ran.parse().unwrap()],
        ..RunRequest::default()
    };
    proof.judge(&card("GPU-a").subject(), &request, &[result], scene)
}

fn result(uuid: &str, outcome: Outcome) -> TestResult {
    TestResult::new(Test::Sm, card(uuid).subject(), outcome, "")
}

#[test]
fn it_takes_a_pass_of_that_test_on_that_very_card() {
    let proof = Proof::new(vec![Selection::Test(Test::Sm)], None);
    let stopped = TestResult::interrupted(Test::Sm, card("GPU-a").subject(), "");
    for (ran, result, attempt) in [
        ("sm", result("GPU-a", Outcome::Pass), Attempt::Passed),
        ("standard", result("GPU-a", Outcome::Warn), Attempt::Passed),
        (
            "quick",
            result("GPU-a", Outcome::Pass),
            Attempt::Inconclusive,
        ),
        ("sm", result("GPU-b", Outcome::Pass), Attempt::Inconclusive),
        (
            "sm",
            result("GPU-a", Outcome::Skipped),
            Attempt::Inconclusive,
        ),
        (
            "sm",
            result("GPU-a", Outcome::Unknown),
            Attempt::Inconclusive,
        ),
        ("sm", stopped, Attempt::Interrupted),
    ] {
        assert_eq!(
            judge(&proof, ran, result.clone()),
            attempt,
            "{ran}: {result:?}"
        );
    }
}

#[test]
fn a_part_in_doubt_adds_the_test_that_exercises_it() {
    let tests = |part| {
        Proof::profile(Profile::Quick)
            .exercising(Some(part))
            .to_string()
    };
    let parts = [
        Part::Gpu,
        Part::Memory,
        Part::Power,
        Part::Pcie,
        Part::Nvlink,
    ];
    assert_eq!(
        parts.map(tests),
        ["quick", "quick", "quick power", "quick pcie", "quick peer"]
    );
}

#[test]
fn a_lone_gpu_cannot_owe_a_copy_to_another() {
    let skipped = TestResult {
        name: Test::Peer,
        ..result("GPU-a", Outcome::Skipped)
    };
    let mut proof = Proof::new(vec![Selection::Test(Test::Peer)], None);
    assert_eq!(judge(&proof, "peer", skipped.clone()), Attempt::Passed);
    proof.length = Length::AtLeast(Period::default());
    assert_eq!(judge(&proof, "peer", skipped), Attempt::Inconclusive);
}
