//! What each kernel is given and gives back. These mirror the structs in `kernels/cuda/burn`, or
//! the offsets in `chains::ptx`.

use gpunode_core::burn::{Halt, Mismatch};

use super::{
    pattern::{Pattern, mix},
    precision::Output,
};

/// What a checking kernel found, as five words on the device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub checked: u64,
    pub wrong: u64,
    /// The place and the bits of one wrong answer.
    pub index: u64,
    pub actual: u64,
    /// The SM that found the wrong answers, if one found them all.
    pub only_sm: Option<u32>,
}

impl Tally {
    pub const WORDS: usize = 5;
    pub const BYTES: u64 = 8 * Self::WORDS as u64;

    pub(super) fn from_words(words: &[u64]) -> Self {
        let (last_sm, first_sm) = (words[4] as u32, !(words[4] >> 32) as u32);
        Self {
            checked: words[0],
            wrong: words[1],
            index: words[2],
            actual: words[3],
            only_sm: (first_sm == last_sm).then_some(first_sm),
        }
    }

    /// A kernel that left part of its work out has proved nothing.
    pub(super) fn covers(self, expected: u64, things: &str) -> Result<(), Halt> {
        if self.checked == expected {
            return Ok(());
        }
        let what = format!("a kernel checked {} of {expected} {things}", self.checked);
        Err(Mismatch::new(what).into())
    }
}

/// Makes row r of `matrix` the window of `pool` from word ((r + rotation) mod rows) × step.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Spread {
    pub matrix: u64,
    pub pool: u64,
    pub rows: u64,
    pub row_words: u64,
    pub step: u64,
    pub rotation: u64,
}

/// Adds to sum s, for every term t, weight t times the whole number at s × `sum_stride` +
/// t × `term_stride` in a pool of doubles, modulo 2⁶⁴.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Weigh {
    pub sums: u64,
    pub pool: u64,
    pub weights: u64,
    pub count: u64,
    pub terms: u64,
    pub sum_stride: u64,
    pub term_stride: u64,
}

#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Outputs {
    pub kind: Output,
    pub rows: u64,
    pub columns: u64,
    /// No right element is larger.
    pub bound: f64,
}

/// Tallies the elements that are no integers within the bound, and adds each element, times the
/// weight of its column, to the sum of its row. It also fills `poison`, unless that is zero.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct CheckExact {
    pub outputs: Outputs,
    pub product: u64,
    pub poison: u64,
    pub weights: u64,
    pub row_sums: u64,
    pub tally: u64,
}

/// Compares row r of `rotated` with row r + rotation of `product`, bit for bit. The second tally
/// gets the differences of at most `rounding`, and the first all others.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct CheckRotated {
    pub outputs: Outputs,
    pub product: u64,
    pub rotated: u64,
    pub poison: u64,
    pub poison_rotated: u64,
    pub rotation: u64,
    pub rounding: f64,
    pub tallies: u64,
}

#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Span {
    pub address: u64,
    /// An even number.
    pub words: u64,
    /// The pattern's index of the first word.
    pub origin: u64,
}

/// Verifies one pattern and writes the next. A wrong word is left as it is.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct MemoryPass {
    pub span: Span,
    pub expect: Pattern,
    pub write: Pattern,
    pub descending: u64,
    /// The first has the wrong words, and all of them together the number checked.
    pub tallies: u64,
}

impl MemoryPass {
    pub(super) const TALLIES: u64 = 256;
}

/// Floats in `segments` of `elements` each. Segment s holds the sum of the addends of `ranks` ranks,
/// from `first_rank` + s on. The kernel writes them if `tallies` is zero, and otherwise verifies
/// them, with a tally for each segment.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Addends {
    pub address: u64,
    pub elements: u64,
    pub segments: u64,
    /// The index, in each rank's addends, of a segment's first element.
    pub origin: u64,
    pub first_rank: u64,
    pub ranks: u64,
    pub seed: u64,
    /// Of each addend, its sign included.
    pub bits: u64,
    pub tallies: u64,
}

impl Addends {
    /// The most bits with which a float holds every partial sum over `ranks` ranks exactly.
    pub(super) fn bits_for(ranks: usize) -> u64 {
        u64::from(f32::MANTISSA_DIGITS - ranks.next_power_of_two().ilog2())
    }

    pub fn element(&self, segment: u64, index: u64) -> f32 {
        let (first_rank, index) = (self.first_rank + segment, self.origin + index);
        let addend = |rank: u64| {
            mix(self.seed.wrapping_add((rank << 40) + index)).cast_signed() >> (64 - self.bits)
        };
        let whole: i64 = (first_rank..first_rank + self.ranks).map(addend).sum();
        let exponent = 64 + (mix((!self.seed).wrapping_add(index)) >> 57) as u32;
        whole as f32 * f32::from_bits(exponent << 23)
    }
}

/// Each block records one more than the number of its SM, and then a signature for each of the
/// family's instructions. The kernel reads the low half of each number that is no address.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Chains {
    pub records: u64,
    pub seed: u64,
    /// The warp results to verify of each instruction.
    pub effort: u64,
    pub shared_bytes: u64,
    /// Holds `table_word`s, and is followed by each block's scratch memory.
    pub table: u64,
    pub table_bytes: u64,
    pub scratch_bytes: u64,
    pub upset: Upset,
}

/// Bits to flip in one thread's hashes on one SM, for the self-test.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Upset {
    pub sm: u64,
    /// The number of the instruction, or of the round.
    pub when: u64,
    pub bits: u64,
}

/// Each block multiplies `rounds` times, and records one more than the number of its SM, a hash of
/// every sum, and a signature of the last product. In each round it also verifies and inverts a
/// chunk of `span`, which holds a random pattern, for as long as there are chunks.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Load {
    pub records: u64,
    pub seed: u64,
    /// Whether the operands are small integers, and not nearly Gaussian numbers.
    pub exact: u64,
    pub rounds: u64,
    pub span: Span,
    pub expect: Pattern,
    pub tally: u64,
    pub upset: Upset,
}

impl Load {
    pub const CHUNK_WORDS: u64 = 2048;
    pub(super) const RECORD_BYTES: u64 = 24;
}

/// Steps a generator from `seed`, then writes the number of steps, the last state and the
/// nanoseconds that it ran to `answer`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Spin {
    pub nanoseconds: u64,
    pub seed: u64,
    pub answer: u64,
}

impl Spin {
    pub(super) const ANSWER_BYTES: u64 = 24;
    /// One step multiplies by this and adds one.
    pub const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
}
