//! Long chains of arithmetic whose ends are known without running them.
//!
//! Each step multiplies by a constant, modulo a number that has no factor in common with it. So an
//! error is carried to the end, and the right end is a power, which takes a few dozen operations.

use std::{array, hint::black_box};

use gpunode_core::whole_node::host::Chain;

pub const STEPS: u32 = 1 << 12;
/// Independent values, which keep a core's pipelines and vector lanes full.
const LANES: usize = 16;

pub type Answer = [u64; LANES];

struct Terms {
    modulus: u128,
    factor: u64,
    starts: Answer,
}

fn terms(chain: Chain, seed: u64) -> Terms {
    let modulus: u128 = match chain {
        Chain::Multiply => 1 << 64,
        // The largest primes whose squares fit an integer, and a double's 53 bits.
        Chain::Divide => (1 << 32) - 5,
        Chain::Float => (1 << 26) - 5,
    };
    let mut random = fastrand::Rng::with_seed(seed);
    let mut odd = || random.u128(2..modulus - 1) as u64 | 1;
    Terms {
        modulus,
        factor: odd(),
        starts: array::from_fn(|_| odd()),
    }
}

pub fn known_answer(chain: Chain, seed: u64) -> Answer {
    let Terms {
        modulus,
        factor,
        starts,
    } = terms(chain, seed);
    let power = (0..STEPS.ilog2()).fold(u128::from(factor), |power, _| power * power % modulus);
    starts.map(|start| (u128::from(start) * power % modulus) as u64)
}

pub fn run(chain: Chain, seed: u64) -> Answer {
    // Hidden from the compiler, which would otherwise replace the divisions.
    let Terms {
        modulus,
        factor,
        starts,
    } = black_box(terms(chain, seed));
    match chain {
        Chain::Multiply => repeat(starts, |value| value.wrapping_mul(factor)),
        Chain::Divide => repeat(starts, |value| value.wrapping_mul(factor) % modulus as u64),
        Chain::Float => {
            // Adding this to a double rounds it to a whole number.
            const ROUNDER: f64 = (3_u64 << 51) as f64;
            let (modulus, factor) = (modulus as f64, factor as f64);
            let ends = repeat(starts.map(|start| start as f64), |value| {
                let product = (value * value).sqrt().copysign(value) * factor;
                product - (product / modulus + ROUNDER - ROUNDER) * modulus
            });
            ends.map(|end| end.rem_euclid(modulus) as u64)
        }
    }
}

fn repeat<T: Copy>(mut values: [T; LANES], step: impl Fn(T) -> T) -> [T; LANES] {
    for _ in 0..STEPS {
        for value in &mut values {
            *value = step(*value);
        }
        black_box(&mut values);
    }
    values
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_chain_ends_at_its_known_answer_which_follows_the_seed() {
        for &chain in Chain::ALL {
            for seed in 0..200 {
                assert_eq!(
                    run(chain, seed),
                    known_answer(chain, seed),
                    "{chain} {seed}"
                );
                assert_ne!(known_answer(chain, seed), known_answer(chain, seed + 1));
            }
        }
    }
}
