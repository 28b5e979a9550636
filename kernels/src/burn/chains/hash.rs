//! The arithmetic of the chains that `ptx` and `host` share.

/// A hash is multiplied by the first and turned by the second, by turns, before a result is added.
pub(super) const ODD: u32 = 0x2c1b_3c6d;
pub(super) const TURN: u32 = 13;
/// Working out the scales takes as long as a step, so this many steps share them.
pub(super) const STEPS_PER_SCALE: u32 = 8;
/// Spreads the seed and the thread's number over the first hashes.
pub(super) const GOLDEN: u32 = 0x9e37_79b1;

pub(super) fn scramble(mut word: u32) -> u32 {
    word = word.wrapping_mul(GOLDEN);
    word = (word ^ word >> 15).wrapping_mul(ODD);
    word ^ word >> 16
}

/// What every kind of memory holds when an instruction begins.
pub fn table_word(seed: u32, index: u32) -> u32 {
    scramble(seed.wrapping_add(index))
}

/// The chain that supplies a step's `count`th word of operands.
pub(super) fn source_chain(count: usize, chains: usize) -> usize {
    (count + count / chains * 3) % chains
}
