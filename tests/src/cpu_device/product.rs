//! The CPU device's matrix products, and the kernels that check them.

use gpunode_kernels::burn::{
    device::{CheckExact, CheckRotated, Output, Outputs, POISON, Product, Tally},
    precision::Precision,
};
use half::{bf16, f16};

use super::{DeviceFault, memory::Memory};

fn decode(precision: Precision, bits: u64) -> f64 {
    match precision {
        Precision::Fp64 => f64::from_bits(bits),
        Precision::Fp32 => f32::from_bits(bits as u32).into(),
        Precision::Tf32 => f32::from_bits(bits as u32 & !0x1fff).into(),
        Precision::Bf16 => bf16::from_bits(bits as u16).into(),
        Precision::Fp16 => f16::from_bits(bits as u16).into(),
        Precision::Fp8 => {
            let (exponent, mantissa) = (bits >> 3 & 15, bits & 7);
            let steps = if exponent == 0 {
                mantissa
            } else {
                (8 + mantissa) << (exponent - 1)
            };
            steps as f64 / if bits & 0x80 == 0 { 512.0 } else { -512.0 }
        }
        Precision::Int8 => (bits as i8).into(),
    }
}

/// Rounds after every term, as an accumulator of the output's type does.
fn dot<'a>(kind: Output, terms: impl Iterator<Item = (&'a f64, &'a f64)>) -> f64 {
    match kind {
        Output::Float => terms
            .fold(0.0f32, |sum, (a, b)| sum + (a * b) as f32)
            .into(),
        _ => terms.fold(0.0, |sum, (a, b)| sum + a * b),
    }
}

pub(super) fn multiply(memory: &Memory, product: Product, faults: &[DeviceFault]) {
    let (precision, shape, kind) = (product.precision, product.shape, product.precision.output());
    let matrix = |address, rows: u64| -> Vec<f64> {
        let bits = memory.read_elements(address, rows * shape.k, precision.input_bytes());
        bits.into_iter()
            .map(|bits| decode(precision, bits))
            .collect()
    };
    let (a, b) = (matrix(product.a, shape.m), matrix(product.b, shape.n));
    let not_invariant = faults.contains(&DeviceFault::NotInvariant);
    let mut c = Vec::new();
    for column in b.chunks(shape.k as usize) {
        for (index, row) in a.chunks(shape.k as usize).enumerate() {
            let terms = row.iter().zip(column);
            let backwards = not_invariant && index % 2 == 1;
            c.push(kind.bits(if backwards {
                dot(kind, terms.rev())
            } else {
                dot(kind, terms)
            }));
        }
    }

    let victim = c.len() / 3;
    for fault in faults {
        match fault {
            DeviceFault::WrongBit(bit) => c[victim] ^= 1 << (u64::from(*bit) % (8 * kind.bytes())),
            DeviceFault::WrongRounding if kind.value(c[victim]).fract() != 0.0 => c[victim] ^= 1,
            DeviceFault::AllNan => c.fill(kind.bits(f64::NAN)),
            DeviceFault::LostWrite => {
                c[victim] =
                    memory.read_elements(product.c + victim as u64 * kind.bytes(), 1, kind.bytes())
                        [0];
            }
            DeviceFault::SkippedProducts => return,
            _ => {}
        }
    }
    let bytes = c
        .iter()
        .flat_map(|bits| bits.to_le_bytes().into_iter().take(kind.bytes() as usize));
    memory.write(product.c, &bytes.collect::<Vec<u8>>());
}

fn elements(memory: &Memory, outputs: Outputs, address: u64) -> Vec<u64> {
    memory.read_elements(
        address,
        outputs.rows * outputs.columns,
        outputs.kind.bytes(),
    )
}

fn poison(memory: &Memory, outputs: Outputs, address: u64) {
    let words = outputs.rows * outputs.columns * outputs.kind.bytes() / 4;
    memory.write(address, &POISON.to_le_bytes().repeat(words as usize));
}

pub(super) fn check_exact(memory: &Memory, job: CheckExact) {
    let Outputs {
        kind,
        rows,
        columns,
        bound,
    } = job.outputs;
    let weights = memory.read_words(job.weights, columns);
    let mut sums = memory.read_words(job.row_sums, rows);
    let mut wrong = Vec::new();
    for (index, bits) in (0..).zip(elements(memory, job.outputs, job.product)) {
        let value = kind.value(bits);
        if !(value.abs() <= bound && value as i64 as f64 == value) {
            wrong.push((index, bits));
        }
        let (sum, weight) = (
            &mut sums[(index % rows) as usize],
            weights[(index / rows) as usize],
        );
        *sum = sum.wrapping_add(weight.wrapping_mul((value as i64).cast_unsigned()));
    }
    memory.write_words(job.row_sums, &sums);
    memory.count(job.tally, rows * columns, &wrong);
    if job.poison != 0 {
        poison(memory, job.outputs, job.poison);
    }
}

pub(super) fn check_rotated(memory: &Memory, job: CheckRotated) {
    let Outputs {
        kind,
        rows,
        columns,
        bound,
    } = job.outputs;
    let twins = elements(memory, job.outputs, job.product);
    let (mut wrong, mut rounded) = (Vec::new(), Vec::new());
    for (index, bits) in (0..).zip(elements(memory, job.outputs, job.rotated)) {
        let twin = twins[(index / rows * rows + (index + job.rotation) % rows) as usize];
        let possible = kind.value(bits).abs() <= bound;
        let near = (kind.value(bits) - kind.value(twin)).abs() <= job.rounding;
        if !(possible && near) {
            wrong.push((index, bits));
        } else if bits != twin {
            rounded.push((index, bits));
        }
    }
    memory.count(job.tallies, rows * columns, &wrong);
    memory.count(job.tallies + Tally::BYTES, 0, &rounded);
    poison(memory, job.outputs, job.poison);
    poison(memory, job.outputs, job.poison_rotated);
}
