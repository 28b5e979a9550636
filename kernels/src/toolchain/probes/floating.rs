//! IEEE arithmetic and conversions, worked out in software floating point.

use std::cmp::Ordering;

use fastrand::Rng;
use gpunode_core::toolchain::Family;
use rustc_apfloat::{
    Float, FloatConvert, Round,
    ieee::{Double, Half, Quad, Single},
};

use super::probe::{Probe, edgy_word, join, push64, split};

pub(super) const PROBES: &[Probe] = &[
    Probe {
        draw: draw_arithmetic::<Single>,
        accepts: |expected, actual| within::<Single>(&[0; 5], expected, actual),
        ..Probe::new(
            "ieee_single",
            Family::Ieee,
            1536,
            (4, 5),
            arithmetic::<Single>,
        )
    },
    Probe {
        draw: draw_arithmetic::<Double>,
        accepts: |expected, actual| within::<Double>(&[0; 5], expected, actual),
        ..Probe::new(
            "ieee_double",
            Family::Ieee,
            1536,
            (7, 10),
            arithmetic::<Double>,
        )
    },
    Probe {
        draw: draw_conversion,
        ..Probe::new("convert", Family::Convert, 1024, (6, 10), convert)
    },
];

/// In the order of `IN_MODE` in floating.cuh.
const MODES: [Round; 4] = [
    Round::NearestTiesToEven,
    Round::TowardZero,
    Round::TowardPositive,
    Round::TowardNegative,
];

/// A format that the host has in hardware too.
pub(super) trait Format: Float + FloatConvert<Quad> {
    const WORDS: usize = Self::BITS / 32;

    fn nearest_root(self) -> Self;

    fn read(words: &[u32]) -> Self {
        Self::from_bits(join(&words[..Self::WORDS]))
    }

    fn write(self, words: &mut [u32]) {
        words[..Self::WORDS].copy_from_slice(&split(self.to_bits())[..Self::WORDS]);
    }
}

impl Format for Single {
    fn nearest_root(self) -> Self {
        Self::from_bits(
            f32::from_bits(self.to_bits() as u32)
                .sqrt()
                .to_bits()
                .into(),
        )
    }
}

impl Format for Double {
    fn nearest_root(self) -> Self {
        Self::from_bits(
            f64::from_bits(self.to_bits() as u64)
                .sqrt()
                .to_bits()
                .into(),
        )
    }
}

/// Whether each number is within its allowance of units in the last place. Any NaN is as good as
/// another, since PTX leaves the payload open.
pub(super) fn within<F: Format>(allowances: &[u128], expected: &[u32], actual: &[u32]) -> bool {
    let pairs = expected.chunks(F::WORDS).zip(actual.chunks(F::WORDS));
    pairs.zip(allowances).all(|((expected, actual), &ulps)| {
        expected == actual
            || match (F::read(expected).is_nan(), F::read(actual).is_nan()) {
                (false, false) => join(expected).abs_diff(join(actual)) <= ulps,
                (one, other) => one == other,
            }
    })
}

/// Zeros, subnormals, the largest numbers, infinities and NaNs among ordinary numbers, whose
/// exponents lie within `spread` of zero. Sparse fractions make exact results and ties.
pub(super) fn draw_number<F: Format>(rng: &mut Rng, spread: i32) -> F {
    let fraction_bits = F::PRECISION - 1;
    let bias = F::MAX_EXP;
    let exponent = match rng.u32(..16) {
        0 => 0,
        1 => [1, bias / 2, 2 * bias, 2 * bias + 1][rng.usize(..4)],
        2 => rng.i32(0..=2 * bias),
        _ => bias + rng.i32(-spread..=spread),
    };
    let fraction = match rng.u32(..8) {
        0 => 0,
        1 | 2 => rng.u128(..) << rng.usize(..fraction_bits),
        3 => join(&[edgy_word(rng), edgy_word(rng)]),
        _ => rng.u128(..),
    };
    let sign = u128::from(rng.u32(..4) == 0) << (F::BITS - 1);
    F::from_bits(sign | (exponent as u128) << fraction_bits | fraction & ((1 << fraction_bits) - 1))
}

fn draw_arithmetic<F: Format>(rng: &mut Rng, number: usize, case: &mut [u32]) {
    let [a, b, mut c] = [(); 3].map(|()| draw_number::<F>(rng, 12));
    if rng.u32(..4) == 0 {
        // Only a multiply-add that rounds once leaves anything of this.
        c = -(a * b).value;
    }
    for (operand, words) in [a, b, c].into_iter().zip(case.chunks_mut(F::WORDS)) {
        operand.write(words);
    }
    case[3 * F::WORDS] = number as u32 % 4;
}

fn arithmetic<F: Format>(case: &[u32], answers: &mut Vec<u32>) {
    let [a, b, c] = [0, 1, 2].map(|index| F::read(&case[index * F::WORDS..]));
    let mode = MODES[case[3 * F::WORDS] as usize & 3];
    for result in [
        a.add_r(b, mode).value,
        a.mul_r(b, mode).value,
        a.mul_add_r(b, c, mode).value,
        a.div_r(b, mode).value,
        root(a, mode),
    ] {
        answers.extend(&split(result.to_bits())[..F::WORDS]);
    }
}

/// The nearest root's square, which is exact in quadruple precision, shows which way it was rounded.
fn root<F: Format>(number: F, mode: Round) -> F {
    let nearest = number.nearest_root();
    let widen = |narrow: F| -> Quad { narrow.convert(&mut false).value };
    let square = (widen(nearest) * widen(nearest)).value;
    match (square.partial_cmp(&widen(number)), mode) {
        (Some(Ordering::Less), Round::TowardPositive) => nearest.next_up().value,
        (Some(Ordering::Greater), Round::TowardZero | Round::TowardNegative) => {
            nearest.next_down().value
        }
        _ => nearest,
    }
}

/// No NaN, whose conversion to an integer differs between architectures.
fn draw_conversion(rng: &mut Rng, number: usize, case: &mut [u32]) {
    fn not_nan<F: Format>(rng: &mut Rng, spread: i32) -> F {
        let drawn: F = draw_number(rng, spread);
        if drawn.is_nan() { F::INFINITY } else { drawn }
    }
    not_nan::<Single>(rng, 33).write(case);
    let spread = if rng.bool() { 65 } else { 152 };
    not_nan::<Double>(rng, spread).write(&mut case[1..]);
    case[3..].copy_from_slice(&[edgy_word(rng), edgy_word(rng), number as u32 % 4]);
}

fn convert(case: &[u32], answers: &mut Vec<u32>) {
    let (narrow, wide) = (Single::read(case), Double::read(&case[1..]));
    let (whole, mode) = (join(&case[3..5]), MODES[case[5] as usize & 3]);
    let narrowed: Single = wide.convert_r(mode, &mut false).value;
    let halved: Half = narrow.convert_r(mode, &mut false).value;
    let from_signed = Single::from_i128_r((whole as i64).into(), mode).value;
    let widened: Double = narrow.convert(&mut false).value;
    let words = [narrowed.to_bits(), halved.to_bits(), from_signed.to_bits()];
    answers.extend(words.map(|bits| bits as u32));
    push64(
        answers,
        Double::from_u128_r(whole, mode).value.to_bits() as u64,
    );
    answers.push(narrow.to_i128_r(32, mode, &mut false).value as u32);
    push64(answers, wide.to_i128_r(64, mode, &mut false).value as u64);
    push64(answers, widened.to_bits() as u64);
}
