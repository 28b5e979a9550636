//! Shuffles, votes, atomics and barriers, worked out one thread after another.

use fastrand::Rng;
use gpunode_core::toolchain::Family;

use super::probe::{BLOCK, Probe, edgy_word, join, push64};

const WARP: usize = 32;

pub(super) const PROBES: &[Probe] = &[
    Probe {
        group: WARP,
        draw: draw_value_and_selector,
        ..Probe::new("warp", Family::Warp, 2048, (2, 8), warp)
    },
    Probe {
        group: BLOCK,
        draw: draw_value_and_selector,
        ..Probe::new("atomic", Family::Atomic, 2048, (2, 8), atomic)
    },
    Probe {
        group: BLOCK,
        ..Probe::new("barrier", Family::Barrier, 1024, (1, 3), barrier)
    },
];

fn draw_value_and_selector(rng: &mut Rng, _number: usize, case: &mut [u32]) {
    case.copy_from_slice(&[edgy_word(rng), rng.u32(..)]);
}

fn wrapping_sum(values: impl Iterator<Item = u32>) -> u32 {
    values.fold(0, u32::wrapping_add)
}

fn warp(cases: &[u32], answers: &mut Vec<u32>) {
    let (values, selectors): (Vec<u32>, Vec<u32>) =
        cases.chunks(2).map(|case| (case[0], case[1])).unzip();
    let odd = values.iter().enumerate();
    let shared = [
        wrapping_sum(values.iter().copied()),
        odd.map(|(lane, value)| (value & 1) << lane).sum(),
        selectors.iter().any(|selector| selector >> 26 == 5).into(),
        selectors.iter().all(|selector| selector >> 26 != 6).into(),
    ];
    for (lane, selector) in selectors.iter().enumerate() {
        let other = *selector as usize % WARP;
        let sources = [
            other,
            lane.wrapping_sub(other),
            lane + other,
            lane / 8 * 8 + other % 8,
        ];
        // A lane that reaches past the warp keeps its own value.
        answers.extend(sources.map(|source| *values.get(source).unwrap_or(&values[lane])));
        answers.extend(shared);
    }
}

fn atomic(cases: &[u32], answers: &mut Vec<u32>) {
    let mut bins = vec![Vec::new(); BLOCK];
    for case in cases.chunks(2) {
        bins[case[1] as usize & 15].push(case);
    }
    for bin in bins {
        let values = || bin.iter().map(|case| case[0]);
        push64(
            answers,
            bin.iter().map(|case| join(case)).sum::<u128>() as u64,
        );
        answers.extend([
            wrapping_sum(values()),
            values().map(u32::cast_signed).fold(0, i32::max) as u32,
            values().map(u32::cast_signed).fold(0, i32::min) as u32,
            values().fold(0, |all, value| all ^ value),
            wrapping_sum(values()),
            values().map(|value| value | 1).fold(1, u32::wrapping_mul),
        ]);
    }
}

fn barrier(values: &[u32], answers: &mut Vec<u32>) {
    let odd = values.iter().map(|value| value & 1).sum();
    let sum_to = |last: usize| wrapping_sum(values[..=last].iter().copied());
    for thread in 0..BLOCK {
        answers.extend([odd, sum_to(thread), sum_to(BLOCK - 1 - thread)]);
    }
}
