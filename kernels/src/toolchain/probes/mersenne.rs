//! Trial factoring of Mersenne numbers, worked out by plain division.

use fastrand::Rng;
use gpunode_core::toolchain::Family;

use super::probe::{Probe, join, split};

pub(super) const PROBES: &[Probe] = &[Probe {
    draw,
    ..Probe::new("mersenne", Family::Mersenne, 1024, (4, 4), trial)
}];

/// Exponents p, each with a factor of 2^p - 1. They are the first cases.
pub(super) const FACTORS: [(u32, u128); 5] = [
    (332_195_503, 23_099_992_436_515_618_207),
    (137, 32_032_215_596_496_435_569),
    (137, 5_439_042_183_600_204_290_159),
    (149, 86_656_268_566_282_183_151),
    (89, (1 << 89) - 1),
];

/// Any factor has the form 2kp + 1. Half the candidates follow the first factor, as in a real
/// search, and the rest have any length that the kernel takes.
fn draw(rng: &mut Rng, number: usize, case: &mut [u32]) {
    let (searched, found) = FACTORS[0];
    let (exponent, candidate) = match FACTORS.get(number) {
        Some(&known) => known,
        None if rng.bool() => (searched, found + 2 * u128::from(searched) * number as u128),
        None => {
            let exponent = rng.u32(3..) | 1;
            let (step, length) = (2 * u128::from(exponent), rng.u32(65..=94));
            let multiples = (1 << (length - 1)) / step + 1..(1 << length) / step;
            (exponent, rng.u128(multiples) * step + 1)
        }
    };
    case[0] = exponent;
    case[1..].copy_from_slice(&split(candidate)[..3]);
}

fn trial(case: &[u32], answers: &mut Vec<u32>) {
    let (exponent, candidate) = (case[0], join(&case[1..]));
    let square = |number: u128| {
        let words = split(number).into_iter().take(3).rev();
        words.fold(0, |sum, word| {
            ((sum << 32) + number * u128::from(word)) % candidate
        })
    };
    let power = (0..32).rev().fold(1, |power, bit| {
        (square(power) << (exponent >> bit & 1)) % candidate
    });
    answers.extend(&split(power)[..3]);
    answers.push((power == 1).into());
}
