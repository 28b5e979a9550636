//! The math library, and cuBLAS.
//!
//! The allowances are the largest errors, in units in the last place, that the CUDA programming
//! guide states for each function. Doubles get one more, for the error of the host's own library.

use gpunode_core::toolchain::Family;
use rustc_apfloat::ieee::{Double, Single};

use super::{
    floating::{Format, draw_number, within},
    probe::{Probe, join, push64},
};

pub(super) const PROBES: &[Probe] = &[
    Probe {
        draw: |rng, _, case| {
            draw_number::<Single>(rng, 7).write(case);
            draw_number::<Single>(rng, 7).write(&mut case[1..]);
        },
        accepts: |expected, actual| within::<Single>(&[2, 1, 2, 3, 2], expected, actual),
        ..Probe::new("math_single", Family::Math, 1536, (2, 5), singles)
    },
    Probe {
        draw: |rng, _, case| draw_number::<Double>(rng, 10).write(case),
        accepts: |expected, actual| within::<Double>(&[2, 2, 2], expected, actual),
        ..Probe::new("math_double", Family::Math, 1536, (2, 6), doubles)
    },
];

pub(in crate::toolchain) const MATRIX_SIDE: usize = 64;

/// A case is one element of each matrix, and its answer that element of the product, as a double
/// and as a float. The integers are small enough to keep both exact, and odd, so that no term is -0.
pub(in crate::toolchain) const CUBLAS: Probe = Probe {
    group: MATRIX_SIDE * MATRIX_SIDE,
    draw: |rng, _, case| case.fill_with(|| (rng.i32(-255..=255) | 1).cast_unsigned()),
    ..Probe::new(
        "gemm",
        Family::Cublas,
        MATRIX_SIDE * MATRIX_SIDE,
        (2, 3),
        product,
    )
};

fn singles(case: &[u32], answers: &mut Vec<u32>) {
    let [x, y] = [case[0], case[1]].map(|bits| f64::from(f32::from_bits(bits)));
    let results = [
        libm::exp(x),
        libm::log(x),
        libm::sin(x),
        libm::atan2(x, y),
        1.0 / x.sqrt(),
    ];
    answers.extend(results.map(|result| (result as f32).to_bits()));
}

fn doubles(case: &[u32], answers: &mut Vec<u32>) {
    let x = f64::from_bits(join(case) as u64);
    for result in [libm::exp(x), libm::log(x), libm::cbrt(x)] {
        push64(answers, result.to_bits());
    }
}

/// Matrices are stored column by column.
fn product(matrices: &[u32], answers: &mut Vec<u32>) {
    let element = |matrix, row, column| matrices[2 * (column * MATRIX_SIDE + row) + matrix] as i32;
    for column in 0..MATRIX_SIDE {
        for row in 0..MATRIX_SIDE {
            let terms = (0..MATRIX_SIDE).map(|k| element(0, row, k) * element(1, k, column));
            let sum: i32 = terms.sum();
            push64(answers, f64::from(sum).to_bits());
            answers.push((sum as f32).to_bits());
        }
    }
}
