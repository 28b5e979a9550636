//! What the tests need of a GPU. Each kernel's arguments mirror a struct in `kernels/cuda/burn`.

use std::ops::DerefMut;

use gpunode_core::burn::{Halt, Shape};

use super::{matrix::Precision, pattern::Pattern};

pub type Result<T> = std::result::Result<T, Halt>;

/// Host memory that the device can copy to and from at full speed.
pub type Pinned = Box<dyn DerefMut<Target = [u64]>>;

/// As a float or a double this is NaN, and as an integer it is out of every bound.
pub const POISON: u32 = 0x7fff_ffff;

/// Work runs in the order in which it is given. Only `read`, `synchronize` and `spin` wait for it.
pub trait Device {
    fn facts(&self) -> &Facts;
    /// Seconds from any start. Rates and the sizes of batches go by this clock.
    fn clock(&self) -> f64;
    fn free_bytes(&self) -> Result<u64>;
    fn allocate(&self, bytes: u64) -> Result<Region>;
    fn free(&self, region: Region);
    fn pin(&self, words: usize) -> Result<Pinned>;
    fn write(&self, to: u64, bytes: &[u8]) -> Result<()>;
    fn read(&self, from: u64, bytes: &mut [u8]) -> Result<()>;
    fn fill(&self, region: Region, word: u32) -> Result<()>;
    /// Either end may be on another of this process's devices.
    fn copy(&self, to: u64, from: Region) -> Result<()>;
    /// Opens a direct path to another of this process's devices, if there is one.
    fn connect(&self, ordinal: usize) -> Result<bool>;
    fn launch(&self, kernel: Kernel) -> Result<()>;
    /// Runs one long kernel, and ends it early once `go_on` says no.
    fn spin(&self, spin: Spin, go_on: &mut dyn FnMut() -> bool) -> Result<()>;
    /// Loads the library behind `multiply`, and gives its name and version.
    fn library(&self) -> Result<String>;
    fn multiply(&self, product: Product) -> Result<()>;
    fn synchronize(&self) -> Result<()>;
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Facts {
    pub compute_capability: (u32, u32),
    /// The newest CUDA that the driver supports, as 1000 × major + 10 × minor.
    pub cuda_version: u32,
    pub sms: u32,
    /// The threads of the largest block, a multiple of 32.
    pub block_threads: u32,
    /// The most shared memory that one block can have.
    pub shared_bytes: u32,
    pub memory_bytes: u64,
    pub sm_clock_hz: f64,
    pub memory_bytes_per_second: f64,
}

impl Facts {
    pub fn has_tensor_cores(&self) -> bool {
        self.compute_capability >= (7, 0)
    }
}

/// A stretch of device memory.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Region {
    pub address: u64,
    pub bytes: u64,
}

impl Region {
    /// cuBLAS chooses its fastest kernels for matrices aligned to this.
    pub(super) const ALIGNMENT: u64 = 256;

    pub(super) fn slice(self, offset: u64, bytes: u64) -> Self {
        assert!(
            offset + bytes <= self.bytes,
            "a slice lies outside its region"
        );
        Self {
            address: self.address + offset,
            bytes,
        }
    }

    /// Splits off the first `bytes`, and keeps the rest aligned.
    pub(super) fn take(&mut self, bytes: u64) -> Self {
        let taken = self.slice(0, bytes);
        let skipped = bytes.next_multiple_of(Self::ALIGNMENT).min(self.bytes);
        *self = self.slice(skipped, self.bytes - skipped);
        taken
    }

    pub(super) fn words(self) -> u64 {
        self.bytes / 8
    }
}

/// C = A × B. A lies row by row, B and C column by column.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Product {
    pub precision: Precision,
    pub shape: Shape,
    pub a: u64,
    pub b: u64,
    pub c: u64,
    /// Rules out the algorithms that split K, which may round some rows differently from others.
    pub same_order: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Kernel {
    Spread(Spread),
    CheckExact(CheckExact),
    CheckRotated(CheckRotated),
    Memory(MemoryPass),
    Signatures(Signatures),
    Power(PowerPass),
}

/// What a checking kernel found, as four words on the device.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tally {
    pub checked: u64,
    pub wrong: u64,
    /// The place and the bits of one wrong answer.
    pub index: u64,
    pub actual: u64,
}

impl Tally {
    pub const BYTES: u64 = 32;

    pub(super) fn from_words(words: &[u64]) -> Self {
        Self {
            checked: words[0],
            wrong: words[1],
            index: words[2],
            actual: words[3],
        }
    }

    /// A kernel that left part of its work out has proved nothing.
    pub(super) fn covers(self, expected: u64, things: &str) -> Result<()> {
        if self.checked == expected {
            return Ok(());
        }
        let what = format!("a kernel checked {} of {expected} {things}", self.checked);
        Err(gpunode_core::burn::Mismatch::new(what).into())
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

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
pub enum Output {
    Double,
    Float,
    Integer,
}

impl Output {
    pub fn bytes(self) -> u64 {
        if self == Self::Double { 8 } else { 4 }
    }

    pub fn bits(self, value: f64) -> u64 {
        match self {
            Self::Double => value.to_bits(),
            Self::Float => (value as f32).to_bits().into(),
            Self::Integer => (value as i32).cast_unsigned().into(),
        }
    }

    pub fn value(self, bits: u64) -> f64 {
        match self {
            Self::Double => f64::from_bits(bits),
            Self::Float => f32::from_bits(bits as u32).into(),
            Self::Integer => (bits as i32).into(),
        }
    }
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

#[derive(Debug, Clone, Copy)]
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

/// Each block records one more than the number of its SM, and then a signature for each unit.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Signatures {
    pub records: u64,
    pub blocks: u64,
    pub seed: u64,
    pub shared_words: u64,
    pub upset: Upset,
}

/// Bits to flip in one result of one unit of one SM, for the self-test.
#[derive(Debug, Clone, Copy, Default)]
#[repr(C)]
pub struct Upset {
    pub sm: u64,
    pub unit: u64,
    pub bits: u64,
}

/// Verifies and inverts a random pattern, into the first tally. Meanwhile each warp adds up
/// `CHUNKS` × `repeats` products of the operands, and checks the sums into the second.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct PowerPass {
    pub span: Span,
    pub expect: Pattern,
    /// The rows of A and then the columns of B, as floats.
    pub operands: u64,
    pub repeats: u64,
    pub signature: u64,
    /// Bits to flip in one sum, for the self-test.
    pub upset: u64,
    pub tallies: u64,
}

impl PowerPass {
    pub const ORDER: usize = 32;
    pub const CHUNKS: u64 = 16;
    pub(super) const BLOCK_WORDS: u64 = Self::CHUNKS * 2048;

    pub fn warps(&self) -> u64 {
        8 * self.span.words.div_ceil(Self::BLOCK_WORDS)
    }

    pub fn operations(&self) -> f64 {
        (2 * Self::ORDER.pow(3)) as f64 * (self.warps() * Self::CHUNKS * self.repeats) as f64
    }
}

/// Steps a generator from `seed`, then writes the number of steps and the last state to `answer`.
#[derive(Debug, Clone, Copy)]
#[repr(C)]
pub struct Spin {
    pub nanoseconds: u64,
    pub seed: u64,
    pub answer: u64,
}

impl Spin {
    /// One step multiplies by this and adds one.
    pub const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
}
