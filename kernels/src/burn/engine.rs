//! The versions of our own matrix kernel, and the answer that each must give.

use gpunode_core::burn::Shape;

use super::{facts::Facts, pattern::mix};

const ODD: u64 = 0x2c1b_3c6d;

/// The instructions that do the multiplying. Each has a file in `kernels/cuda/burn`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Engine {
    Hopper,
    Ampere,
    Turing,
    Volta,
    Scalar,
}

impl Engine {
    /// Those that the GPU has, fastest first. The later ones stand in if one is left out.
    pub(super) fn all_on(facts: &Facts) -> &'static [Self] {
        match facts.architecture() {
            90 => &[Self::Hopper, Self::Ampere, Self::Scalar],
            80.. => &[Self::Ampere, Self::Scalar],
            75.. => &[Self::Turing, Self::Scalar],
            70.. => &[Self::Volta, Self::Scalar],
            _ => &[Self::Scalar],
        }
    }

    /// The family of `sm` that tests the same part.
    pub fn family(self) -> &'static str {
        match self {
            Self::Hopper => "warpgroup-tensor",
            Self::Ampere | Self::Turing | Self::Volta => "tensor",
            Self::Scalar => "fp32",
        }
    }

    pub(super) fn instruction(self) -> &'static str {
        match self {
            Self::Hopper => "wgmma in BF16",
            Self::Ampere => "mma.sync in BF16",
            Self::Turing | Self::Volta => "mma.sync in FP16",
            Self::Scalar => "fma in FP32",
        }
    }

    /// What a block multiplies in a round, and how many times over.
    fn product(self) -> (Shape, u64) {
        let (m, k, repeats) = match self {
            Self::Hopper => (128, 256, 1),
            Self::Ampere | Self::Turing | Self::Volta => (32, 32, 16),
            Self::Scalar => (32, 32, 1),
        };
        (Shape { m, n: 256, k }, repeats)
    }

    pub fn operations_per_round(self) -> f64 {
        let (shape, repeats) = self.product();
        shape.operations() * repeats as f64
    }

    /// Of the product of small integers from `seed`, whose sums all stay under 2²⁴.
    pub fn exact_signature(self, seed: u64) -> u64 {
        let (Shape { m, n, k }, repeats) = self.product();
        let matrix = |which: u64, rows: u64| {
            let bits =
                |index: u64| mix(seed.wrapping_add(which << 32 | (index / k) << 16 | (index % k)));
            Vec::from_iter((0..rows * k).map(|index| (bits(index) as u32 % 91) as i16 - 45))
        };
        let (a, b) = (matrix(0, m), matrix(1, n));
        let mut signature = 0u64;
        for row in a.chunks(k as usize) {
            for column in b.chunks(k as usize) {
                let sum: i32 = (row.iter().zip(column).map(|(a, b)| i32::from(a * b))).sum();
                let bits = u64::from(((sum * repeats as i32) as f32).to_bits());
                signature = signature.wrapping_add(bits * (bits ^ ODD));
            }
        }
        signature
    }
}
