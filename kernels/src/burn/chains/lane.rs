//! What the host's reference for an instruction can see.

use std::collections::BTreeMap;

use super::{hash::table_word, operand::WARP};

/// The operands of each lane in one execution. An address is an offset into its space.
pub(super) type Operands = [[u128; 4]; WARP as usize];

/// What one thread sees when it executes an instruction.
pub(super) struct Lane<'a> {
    pub number: usize,
    pub warp: &'a Operands,
    pub seed: u32,
    /// The words that atomics have changed, by offset.
    pub changed: &'a mut BTreeMap<u32, u32>,
}

impl Lane<'_> {
    pub(super) fn operands(&self) -> [u128; 4] {
        self.warp[self.number]
    }

    /// The first word of each operand.
    pub(super) fn words(&self) -> [u32; 4] {
        self.operands().map(|operand| operand as u32)
    }

    /// `count` words of memory as it was filled.
    pub(super) fn load(&self, offset: u32, count: u32) -> u128 {
        let word = |index| u128::from(table_word(self.seed, offset / 4 + index)) << (32 * index);
        (0..count).map(word).sum()
    }

    /// Changes a word of memory, and gives what it held.
    pub(super) fn update(&mut self, offset: u32, change: impl Fn(u32) -> u32) -> u32 {
        let word = self.changed.entry(offset);
        let word = word.or_insert_with(|| table_word(self.seed, offset / 4));
        std::mem::replace(word, change(*word))
    }
}
