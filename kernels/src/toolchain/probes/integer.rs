//! Multiplies, division, bit operations and local memory.

use fastrand::Rng;
use gpunode_core::toolchain::Family;

use super::probe::{Probe, edgy_word, join, push64, split};

pub(super) const ARITHMETIC: &[Probe] = &[
    Probe::new("multiply", Family::Multiply, 2048, (4, 13), multiply),
    Probe {
        draw: draw_division,
        ..Probe::new("divide", Family::Divide, 2048, (4, 12), divide)
    },
    Probe {
        draw: |rng, _, case| case.copy_from_slice(&[edgy_word(rng), edgy_word(rng), rng.u32(..)]),
        ..Probe::new("bits", Family::Bits, 2048, (3, 17), bits)
    },
];

pub(super) const SPILL: &[Probe] = &[Probe::new("spill", Family::Spill, 1024, (2, 2), spill)];

fn operands(case: &[u32]) -> (u64, u64) {
    (join(&case[..2]) as u64, join(&case[2..]) as u64)
}

fn multiply(case: &[u32], answers: &mut Vec<u32>) {
    let (a, b) = operands(case);
    let unsigned = |bits: u32| {
        let low = |number: u64| u128::from(number << (64 - bits) >> (64 - bits));
        low(a) * low(b)
    };
    let signed = |bits: u32| {
        let low = |number: u64| i128::from((number as i64) << (64 - bits) >> (64 - bits));
        (low(a) * low(b)) as u128
    };
    let words = [
        unsigned(32) >> 32,
        signed(32) >> 32,
        unsigned(24),
        signed(24),
        unsigned(24) >> 16,
    ];
    answers.extend(words.map(|word| word as u32));
    push64(answers, signed(32) as u64);
    answers.extend(split(unsigned(64)));
    push64(answers, (signed(64) >> 64) as u64);
}

/// Operands of every length, since the GPU takes a short cut when both fit in a word.
fn draw_division(rng: &mut Rng, _number: usize, case: &mut [u32]) {
    loop {
        for operand in case.chunks_mut(2) {
            let shift = if rng.bool() { 0 } else { rng.u32(..64) };
            let number = join(&[edgy_word(rng), edgy_word(rng)]) >> shift;
            operand.copy_from_slice(&split(number)[..2]);
        }
        let (a, b) = operands(case);
        if b as u32 != 0 && (a as i64).checked_div(b as i64).is_some() {
            return;
        }
    }
}

fn divide(case: &[u32], answers: &mut Vec<u32>) {
    let (a, b) = operands(case);
    let signed = [a as i64 / b as i64, a as i64 % b as i64].map(i64::cast_unsigned);
    for number in [a / b, a % b, signed[0], signed[1], a / 1_000_000_007] {
        push64(answers, number);
    }
    answers.extend([case[0] / case[2], case[0] % case[2]]);
}

fn bits(case: &[u32], answers: &mut Vec<u32>) {
    let (low, both, selector) = (case[0], join(&case[..2]) as u64, case[2]);
    let shift = selector & 63;
    for number in [both << shift, both >> shift, (both as i64 >> shift) as u64] {
        push64(answers, number);
    }
    for funnel in [shift & 31, shift.min(32)] {
        answers.extend([(both << funnel >> 32) as u32, (both >> funnel) as u32]);
    }
    let chosen = [0, 4, 8, 12].map(|nibble| both.to_le_bytes()[(selector >> nibble & 7) as usize]);
    answers.extend([
        low.count_ones(),
        both.count_ones(),
        low.leading_zeros(),
        both.leading_zeros(),
        (low.trailing_zeros() + 1) % 33,
        low.reverse_bits(),
        u32::from_le_bytes(chosen),
    ]);
}

fn spill(case: &[u32], answers: &mut Vec<u32>) {
    let (mut state, step, mut digest) = (case[0], case[1], 0u32);
    let mut table: [u32; 64] =
        std::array::from_fn(|slot| state.wrapping_add(step.wrapping_mul(slot as u32)));
    for slot in 0..table.len() {
        state = state.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let other = (state >> 26) as usize;
        table.swap(slot, other);
        if other != slot {
            table[other] ^= state;
        }
        digest = digest.wrapping_mul(31).wrapping_add(table[slot]);
    }
    answers.extend([digest, table[step as usize & 63]]);
}
