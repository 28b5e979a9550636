//! The tests' own verification code, in this process, against a CPU device with planted faults.

#![allow(clippy::unwrap_used)]

use std::{cell::Cell, time::Duration};

use gpunode_core::{
    burn::{FaultyUnit, Halt, Measurement, Mismatch, Step},
    catalogue::Test,
};
use gpunode_kernels::burn::{self, Pulse, chains::FAMILIES, device::Result};
use gpunode_sim::{
    cpu_device::{DeviceFault, Unit},
    node::SimNode,
};
use proptest::{prelude::*, test_runner::RngSeed};

const GEMMS: [Test; 7] = [
    Test::GemmFp64,
    Test::GemmFp32,
    Test::GemmTf32,
    Test::GemmBf16,
    Test::GemmFp16,
    Test::GemmFp8,
    Test::GemmInt8,
];

/// Runs `test` once through, and requires that it frees what it took.
fn watch(
    test: Test,
    seed: u64,
    faults: &[DeviceFault],
    on_pulse: impl Fn(Pulse) -> Result<()>,
) -> Measurement {
    let folder = tempfile::tempdir().unwrap();
    let node = SimNode::at(folder.path());
    node.set_reading(0, "uuid", SimNode::uuid(0)).unwrap();
    for &fault in faults {
        node.plant(0, fault).unwrap();
    }
    let step = Step {
        test,
        duration: Duration::ZERO,
        complete: true,
        takes_spare_time: false,
    };
    let device = [node.cpu_device(0).unwrap()];
    let free = device[0].free_bytes();
    let measurement = burn::run(&device, step, seed, &on_pulse);
    assert_eq!(device[0].free_bytes(), free, "{test} kept memory");
    measurement
}

fn measure(test: Test, seed: u64, faults: &[DeviceFault]) -> Measurement {
    watch(test, seed, faults, |_| Ok(()))
}

#[track_caller]
fn mismatch(measurement: Measurement) -> Mismatch {
    match measurement.halt {
        Some(Halt::Mismatch(mismatch)) => *mismatch,
        other => panic!("no mismatch, but {other:?}"),
    }
}

fn flipped_bits(mismatch: &Mismatch) -> u64 {
    let bits = |hex: &Option<String>| u64::from_str_radix(&hex.as_ref().unwrap()[2..], 16).unwrap();
    bits(&mismatch.expected) ^ bits(&mismatch.actual)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn sound_products_pass_whatever_the_seed(seed: u64, test in prop::sample::select(&GEMMS[..])) {
        let measurement = measure(test, seed, &[]);
        prop_assert_eq!(measurement.halt, None);
        prop_assert!(measurement.work > 0.0 && measurement.notes.is_empty());
    }

    #[test]
    fn any_flipped_bit_of_a_product_is_found_and_named(seed: u64, test in prop::sample::select(&GEMMS[..]), bit in 0..64u32) {
        let found = mismatch(measure(test, seed, &[DeviceFault::WrongBit(bit)]));
        let width = if test == Test::GemmFp64 { 64 } else { 32 };
        prop_assert_eq!(flipped_bits(&found), 1 << (bit % width));
        let (shape, (row, column)) = (found.shape.unwrap(), found.element.unwrap());
        prop_assert_eq!(column * shape.m + row, shape.m * shape.n / 3);
    }

    #[test]
    fn any_stuck_bit_of_memory_is_found_and_named(seed: u64, offset in 256..512u64 << 10, bit in 0..8u32) {
        let found = mismatch(measure(Test::Memory, seed, &[DeviceFault::StuckBit { offset, bit }]));
        prop_assert_eq!(flipped_bits(&found), 1 << (offset % 8 * 8 + u64::from(bit)));
        prop_assert_eq!(found.address, Some(format!("{:#x}", 0x7f00_0000_0000 + offset / 8 * 8)));
        prop_assert_eq!((found.reread_repeats, found.sm), (Some(true), None));
    }

    #[test]
    fn a_defect_that_strikes_once_in_thousands_is_named_with_its_sm(seed: u64, sm in 0..4u32, family in 0..FAMILIES.len()) {
        let unit = Unit(FAMILIES[family].name);
        let measurement = measure(Test::Sm, seed, &[DeviceFault::RarelyWrong { sm, unit, rarity: 12 }]);
        prop_assert_eq!(&measurement.sms.as_ref().unwrap().faulty, &[FaultyUnit { sm, unit: unit.0.into() }]);
        prop_assert_eq!(mismatch(measurement).sm, Some(sm));
    }
}

#[test]
fn nan_and_unwritten_outputs_fail_in_every_product() {
    for fault in [
        DeviceFault::AllNan,
        DeviceFault::LostWrite,
        DeviceFault::SkippedProducts,
    ] {
        for test in GEMMS.into_iter().chain([Test::Sweep]) {
            let halt = measure(test, 1, &[fault]).halt;
            assert!(
                matches!(halt, Some(Halt::Mismatch(_))),
                "{fault:?} in {test}: {halt:?}"
            );
        }
    }
}

#[test]
fn a_right_answer_from_an_earlier_round_does_not_pass_again() {
    let folder = tempfile::tempdir().unwrap();
    let node = SimNode::create(folder.path(), 1).unwrap();
    let step = Step {
        test: Test::GemmFp64,
        duration: Duration::from_secs(600),
        complete: true,
        takes_spare_time: false,
    };
    let batches = Cell::new(0);
    let on_pulse = |pulse| {
        batches.set(batches.get() + u32::from(matches!(pulse, Pulse::Rate(_))));
        match batches.get() {
            // By now every slot has held a right answer.
            4 => node.plant(0, DeviceFault::SkippedProducts).unwrap(),
            5.. => return Err(Halt::Stopped),
            _ => {}
        }
        Ok(())
    };
    let found = mismatch(burn::run(
        &[node.cpu_device(0).unwrap()],
        step,
        1,
        &on_pulse,
    ));
    assert_eq!(found.actual.unwrap(), "0x7fffffff7fffffff");
}

#[test]
fn an_error_that_only_full_mantissas_show_is_no_rounding_difference() {
    let found = mismatch(measure(Test::GemmFp64, 1, &[DeviceFault::WrongRounding]));
    assert!(found.what.contains("recomputation"), "{found}");
    assert_eq!(flipped_bits(&found), 1);
}

#[test]
fn an_algorithm_that_is_not_invariant_is_excused_but_hides_no_error() {
    for test in [Test::GemmFp64, Test::GemmFp32] {
        let measurement = measure(test, 1, &[DeviceFault::NotInvariant]);
        assert_eq!(measurement.halt, None);
        assert!(measurement.notes[0].contains("not invariant"));
        mismatch(measure(
            test,
            1,
            &[DeviceFault::NotInvariant, DeviceFault::WrongBit(0)],
        ));
    }
}

#[test]
fn each_test_finds_the_fault_that_it_is_for() {
    use DeviceFault::*;
    for (test, fault, words) in [
        (Test::Memory, AliasedAddress, "own-address"),
        (Test::Sm, DeadSm, "only 3 of 4 SMs ran"),
        (Test::Sweep, WrongBit(3), "128x128x128"),
        (
            Test::Power,
            BadSm {
                sm: 2,
                unit: Unit("warpgroup-tensor"),
            },
            "SM 2",
        ),
        (
            Test::Tensor,
            BadSm {
                sm: 3,
                unit: Unit("warpgroup-tensor"),
            },
            "SM 3",
        ),
        (
            Test::Power,
            WrongWhenHot {
                sm: 1,
                unit: Unit("bf16"),
            },
            "SM 1 gives wrong results in the bf16",
        ),
        (Test::Memory, Misreads { sm: 2 }, "SM 2 misread good memory"),
        (Test::Power, Misreads { sm: 2 }, "SM 2 misread good memory"),
        (Test::Pcie, BadCopyToDevice, "copy to the GPU"),
        (Test::Pcie, BadCopyFromDevice, "copy from the GPU"),
        (
            Test::Selftest,
            BadSm {
                sm: 1,
                unit: Unit("fp64"),
            },
            "SM 1 gives wrong results in the fp64 family",
        ),
    ] {
        let found = mismatch(measure(test, 1, &[fault])).to_string();
        assert!(found.contains(words), "{test}: {found}");
    }
}

#[test]
fn a_defect_far_rarer_than_a_round_is_long_or_one_that_needs_heat_passes_sm() {
    let (sm, unit) = (1, Unit("fp32"));
    for fault in [
        DeviceFault::RarelyWrong {
            sm,
            unit,
            rarity: 40,
        },
        DeviceFault::WrongWhenHot { sm, unit },
    ] {
        assert_eq!(measure(Test::Sm, 1, &[fault]).halt, None, "{fault:?}");
    }
}

#[test]
fn the_power_kernel_verifies_the_memory_that_it_streams() {
    let stuck_byte = Vec::from_iter((0..8).map(|bit| DeviceFault::StuckBit {
        offset: 99_999,
        bit,
    }));
    assert!(
        mismatch(measure(Test::Power, 1, &stuck_byte))
            .what
            .contains("random pattern")
    );
}

#[test]
fn the_selftest_catches_every_planted_error_and_notices_a_blind_check() {
    let sound = measure(Test::Selftest, 1, &[]);
    assert_eq!((&sound.halt, &sound.missed), (&None, &Vec::new()));
    assert!(sound.metrics["injected"] > 600.0);
    assert_eq!(sound.metrics["caught"], sound.metrics["injected"]);

    let blind = measure(
        Test::Selftest,
        1,
        &[DeviceFault::BlindCheck, DeviceFault::NoCublas],
    );
    assert!(blind.metrics["caught"] + 64.0 < blind.metrics["injected"]);
    assert!(blind.notes[0].contains("no cuBLAS"));
}

#[test]
fn the_sweep_ends_with_the_memory_full() {
    let measurement = measure(Test::Sweep, 1, &[]);
    assert_eq!(measurement.halt, None);
    assert!(measurement.sweep.len() > 2);
    assert!(measurement.metrics["bytes_tested"] > 0.88 * f64::from(512 << 10));
}

#[test]
fn a_stop_never_hides_a_mismatch_in_the_batch_before_it() {
    let stop_after_work = |pulse| match pulse {
        Pulse::Rate(_) => Err(Halt::Stopped),
        _ => Ok(()),
    };
    for (test, fault) in [
        (Test::GemmFp32, DeviceFault::WrongBit(5)),
        (Test::Pcie, DeviceFault::BadCopyFromDevice),
    ] {
        assert_eq!(
            watch(test, 1, &[], stop_after_work).halt,
            Some(Halt::Stopped)
        );
        mismatch(watch(test, 1, &[fault], stop_after_work));
    }
}

#[test]
fn the_same_seed_gives_the_same_evidence_and_another_does_not() {
    let found = |seed| mismatch(measure(Test::GemmFp64, seed, &[DeviceFault::WrongBit(40)]));
    assert_eq!(found(7), found(7));
    assert_ne!(found(7).expected, found(8).expected);
}

#[test]
fn filling_the_memory_gives_power_no_rate() {
    let rates = Cell::new(Vec::new());
    let measurement = watch(Test::Power, 1, &[], |pulse| {
        if let Pulse::Rate(rate) = pulse {
            rates.set([rates.take(), vec![rate]].concat());
        }
        Ok(())
    });
    assert_eq!(
        rates.take(),
        [measurement.work / measurement.working_seconds]
    );
}

#[test]
fn compiling_a_kernel_never_counts_against_a_rate() {
    for test in [Test::GemmFp64, Test::Memory, Test::Power, Test::Pcie] {
        let measurement = measure(test, 1, &[DeviceFault::SlowJit]);
        assert!(measurement.work > 0.0, "{test}");
        assert!(measurement.working_seconds < 1.0, "{test}");
    }
}
