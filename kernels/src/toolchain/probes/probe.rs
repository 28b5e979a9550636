//! What a probe is, and the arithmetic on words that several share.

use fastrand::Rng;
use gpunode_core::toolchain::Family;

/// Threads in a block, as in probe.cuh.
pub(crate) const BLOCK: usize = 128;

/// Numbers wider than a word have their lowest word first.
pub struct Probe {
    /// Its kernel's.
    pub name: &'static str,
    pub family: Family,
    /// A multiple of `BLOCK`.
    pub(crate) cases: usize,
    /// Words that one case takes.
    pub(crate) inputs: usize,
    /// Words that one case gives.
    pub outputs: usize,
    /// How many cases work together.
    pub(crate) group: usize,
    /// Fills in the case of this number.
    pub(super) draw: fn(&mut Rng, usize, &mut [u32]),
    /// Appends the answers of one group.
    pub(super) reference: fn(&[u32], &mut Vec<u32>),
    /// Whether the second answer is as good as the first, the reference's.
    pub(crate) accepts: fn(&[u32], &[u32]) -> bool,
}

impl Probe {
    /// Independent cases of any words, whose answers must be exact.
    pub(super) const fn new(
        name: &'static str,
        family: Family,
        cases: usize,
        (inputs, outputs): (usize, usize),
        reference: fn(&[u32], &mut Vec<u32>),
    ) -> Self {
        Self {
            name,
            family,
            cases,
            inputs,
            outputs,
            group: 1,
            draw: |rng, _, case| case.fill_with(|| edgy_word(rng)),
            reference,
            accepts: |expected, actual| expected == actual,
        }
    }

    pub(crate) fn generate(&self, seed: u64) -> Vec<u32> {
        let mut rng = Rng::with_seed(seed);
        let mut words = vec![0; self.cases * self.inputs];
        for (number, case) in words.chunks_mut(self.inputs).enumerate() {
            (self.draw)(&mut rng, number, case);
        }
        words
    }

    /// The right answers to all the cases in `inputs`.
    pub fn answers(&self, inputs: &[u32]) -> Vec<u32> {
        let mut answers = Vec::with_capacity(self.cases * self.outputs);
        for group in inputs.chunks(self.inputs * self.group) {
            (self.reference)(group, &mut answers);
        }
        answers
    }
}

/// Half are random; the rest are where carries start and stop.
pub(super) fn edgy_word(rng: &mut Rng) -> u32 {
    let power = 1u32 << rng.u32(..32);
    match rng.u32(..16) {
        0 | 1 => 0,
        2 | 3 => u32::MAX,
        4 => power,
        5 => power - 1,
        6 => !power,
        7 => [1, 0x7fff_ffff, 0x8000_0000, 0xffff_fffe][rng.usize(..4)],
        _ => rng.u32(..),
    }
}

/// Up to four words as one number.
pub(super) fn join(words: &[u32]) -> u128 {
    let highest_first = words.iter().rev();
    highest_first.fold(0, |number, &word| number << 32 | u128::from(word))
}

pub(super) fn split(number: u128) -> [u32; 4] {
    [0, 32, 64, 96].map(|shift| (number >> shift) as u32)
}

pub(super) fn push64(answers: &mut Vec<u32>, number: u64) {
    answers.extend([number as u32, (number >> 32) as u32]);
}
