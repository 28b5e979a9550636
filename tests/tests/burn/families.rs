//! Whom a wrong answer in a family of instructions blames.

use super::*;

#[test]
fn quick_catches_a_rare_defect_and_names_its_sm_and_family() {
    let rare = DeviceFault::RarelyWrong {
        sm: 2,
        unit: Unit("conversion"),
        rarity: 16,
    };
    let report = diag(&rig(&[&[], &[rare]]), "quick", 1);
    let failed = result(&report, Test::Sm, 1);
    assert_is(
        failed,
        Outcome::Fail,
        "SM 2 gives wrong results in the conversion family",
    );
    assert_eq!(blame(failed), Some(Blame::Hardware));
    assert_eq!(
        failed.evidence["sms"]["faulty"],
        json!([{"sm": 2, "unit": "conversion"}])
    );
    let families = result(&report, Test::Sm, 0).evidence["families"]
        .as_array()
        .unwrap();
    let fp64 = families.iter().find(|one| one["family"] == "fp64").unwrap();
    assert_eq!(
        (&fp64["sms"], &fp64["fewest_results"]),
        (&json!(4), &json!(1 << 21))
    );
}

#[test]
fn a_family_that_is_wrong_everywhere_or_will_not_load_only_warns() {
    use DeviceFault::*;
    let faults = [
        Miscompiled(Unit("bf16")),
        WillNotLoad(Unit("warpgroup-tensor")),
    ];
    let report = diag(&rig(&[&faults]), "sm tensor", 0);
    let sm = result(&report, Test::Sm, 0);
    for words in [
        "the bf16 family is skipped: every SM",
        "the warpgroup-tensor family is skipped",
        "in 21 families",
    ] {
        assert_is(sm, Outcome::Warn, words);
    }
    assert_is(
        result(&report, Test::Tensor, 0),
        Outcome::Warn,
        "every sum of mma.sync",
    );
    assert!(report.faults.is_empty());
}

#[test]
fn a_kernel_that_stands_in_for_one_that_will_not_load_is_not_called_slow() {
    let rig = rig(&[&[DeviceFault::WillNotLoad(Unit("warpgroup-tensor"))]]);
    rig.configure("tests.floors.power = 1e6");
    assert_is(&diag(&rig, "power", 0).tests[0], Outcome::Warn, "every sum");
}

#[test]
fn an_unmet_generation_fails_only_for_an_sm_that_is_blamed_twice() {
    use DeviceFault::*;
    let (unit, sm) = (Unit("cluster"), 1);
    let rig = rig(&[
        &[Blackwell, BadSm { sm, unit }],
        &[Blackwell, BadSm { sm, unit }, Passing],
        &[Blackwell, Race(unit)],
        &[Blackwell, Traps(unit)],
        &[Race(unit)],
        &[Traps(unit)],
    ]);
    let report = diag(&rig, "sm memory", 1);
    for gpu in [0, 4, 5] {
        assert_eq!(blame(result(&report, Test::Sm, gpu)), Some(Blame::Hardware));
    }
    for gpu in 1..4 {
        assert_is(
            result(&report, Test::Sm, gpu),
            Outcome::Warn,
            "the cluster family is skipped",
        );
        assert_is(result(&report, Test::Memory, gpu), Outcome::Pass, "");
    }
}

#[test]
fn a_broken_gpu_of_an_unmet_generation_is_still_drained() {
    use DeviceFault::*;
    let report = diag(
        &rig(&[&[Blackwell, CudaError(719)], &[Blackwell, Wedges]]),
        "quick",
        1,
    );
    for gpu in 0..2 {
        let pci = Some(SimNode::pci(gpu));
        assert!(report.faults.iter().any(|fault| fault.subject.pci == pci));
    }
}

#[test]
fn too_many_families_that_go_wrong_leave_an_unmet_generation_unknown() {
    let traps = ["integer", "fp32", "fp64", "fp16"].map(|name| DeviceFault::Traps(Unit(name)));
    let faults = [&[DeviceFault::Blackwell], &traps[..]].concat();
    let report = diag(&rig(&[&faults]), "sm memory", 3);
    assert_is(
        result(&report, Test::Sm, 0),
        Outcome::Unknown,
        "too many families",
    );
    assert_is(result(&report, Test::Memory, 0), Outcome::Pass, "");
}
