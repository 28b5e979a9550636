//! Carry and borrow chains, worked out in wider integers.

use fastrand::Rng;
use gpunode_core::toolchain::Family::Carry;

use super::probe::{Probe, edgy_word, join, split};

/// CUDA 7.0 on Maxwell answered this with 0x22222221 in the middle word.
const SUBTRACT_ZERO: [u32; 6] = [0x1111_1111, 0x2222_2222, 0x3333_3333, 0, 0, 0];

pub(super) const PROBES: &[Probe] = &[
    Probe {
        draw: |rng, number, case| match number {
            0 => case.copy_from_slice(&SUBTRACT_ZERO),
            _ => draw_operands(rng, number, case),
        },
        ..Probe::new("subtract96", Carry, 1024, (6, 3), |case, answers| {
            answers.extend(&split(join(&case[..3]).wrapping_sub(join(&case[3..])))[..3]);
        })
    },
    Probe {
        draw: draw_operands,
        ..Probe::new("carry_straight", Carry, 2048, (12, 38), straight)
    },
    Probe {
        draw: draw_operands,
        ..Probe::new("carry_loop", Carry, 2048, (9, 9), looped)
    },
    Probe {
        draw: draw_operands,
        ..Probe::new("carry_divergent", Carry, 2048, (13, 7), divergent)
    },
    Probe::new("carry_multiply_add", Carry, 2048, (9, 6), multiply_add),
];

/// Two numbers, and perhaps a selector. Equal or opposite words let a borrow or carry ripple on.
fn draw_operands(rng: &mut Rng, _number: usize, case: &mut [u32]) {
    case.fill_with(|| rng.u32(..));
    let width = case.len() / 2;
    let kinship = rng.u32(..3);
    for index in 0..width {
        case[index] = edgy_word(rng);
        case[width + index] = match (kinship, rng.u32(..4)) {
            (0, 1..) => case[index],
            (1, 1..) => !case[index],
            _ => edgy_word(rng),
        };
    }
}

/// Adds `sign` times `b` to `a`; gives 1 for a carry, -1 for a borrow, or 0.
fn chain(a: &mut [u32], sign: i64, b: &[u32]) -> u32 {
    let mut carry = 0;
    for (a, &b) in a.iter_mut().zip(b) {
        let column = i64::from(*a) + sign * i64::from(b) + carry;
        *a = column as u32;
        carry = column >> 32;
    }
    carry as u32
}

fn straight(case: &[u32], answers: &mut Vec<u32>) {
    for width in [2, 3, 4, 6] {
        for sign in [1, -1] {
            let start = answers.len();
            answers.extend(&case[..width]);
            let flag = chain(&mut answers[start..], sign, &case[6..]);
            answers.push(flag);
        }
    }
}

fn looped(case: &[u32], answers: &mut Vec<u32>) {
    let (mut a, mut b, mut flags) = (join(&case[..4]), join(&case[4..8]), 0u32);
    for _ in 0..=case[8] & 15 {
        let (carry, borrow);
        (a, carry) = a.overflowing_add(b);
        (b, borrow) = b.overflowing_sub(a);
        flags = flags.wrapping_mul(3).wrapping_add(carry.into());
        flags = flags.wrapping_mul(3).wrapping_sub(borrow.into());
    }
    answers.extend(split(a).into_iter().chain(split(b)).chain([flags]));
}

fn divergent(case: &[u32], answers: &mut Vec<u32>) {
    let (mut a, b) = (case[..6].to_vec(), &case[6..12]);
    // A flag out of the low words turns the operation on the high words around.
    let mut in_two_parts = |width: usize, sign: i64| {
        let flag = chain(&mut a[..width], sign, b);
        let sign = if flag == 0 { sign } else { -sign };
        chain(&mut a[width..], sign, &b[width..])
    };
    let flag = match case[12] & 3 {
        0 => chain(&mut a, 1, b),
        1 => chain(&mut a, -1, b),
        2 => in_two_parts(3, -1),
        _ => in_two_parts(2, 1),
    };
    answers.extend(a.into_iter().chain([flag]));
}

fn multiply_add(case: &[u32], answers: &mut Vec<u32>) {
    let (low, high) = join(&case[..3]).carrying_mul(join(&case[3..6]), join(&case[6..]));
    answers.extend(split(low).iter().chain(&split(high)[..2]));
}
