//! What the tests need of a GPU. Each kernel's arguments mirror a struct in `kernels/cuda/burn`,
//! or the offsets in `chains::ptx`.

use std::ops::DerefMut;

use gpunode_core::burn::{Halt, Shape};

pub use super::load::Engine;
use super::{chains::Family, matrix::Precision, pattern::Pattern};

pub type Result<T> = std::result::Result<T, Halt>;

/// Host memory that the device can copy to and from at full speed.
pub type Pinned = Box<dyn DerefMut<Target = [u64]>>;

/// As a float or a double this is NaN, and as an integer it is out of every bound.
pub const POISON: u32 = 0x7fff_ffff;

/// Work runs in the order in which it is given. Only `read` and `synchronize` wait for it.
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
    /// Begins to load `programs` in this order, beside other work.
    fn prepare(&self, programs: Vec<Program>);
    /// Returns once `program` is loaded, so that no timed launch has to wait for it.
    fn load(&self, program: Program) -> Result<()>;
    fn launch(&self, kernel: Kernel) -> Result<()>;
    /// Starts one long kernel beside all other work. Until it ends, `free` and `load` may block.
    fn start_spin(&self, spin: Spin) -> Result<()>;
    fn is_spinning(&self) -> bool;
    /// Ends that kernel, early if it is still running.
    fn end_spin(&self) -> Result<()>;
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
    /// The most shared memory that one block can have.
    pub shared_bytes: u32,
    pub memory_bytes: u64,
    pub sm_clock_hz: f64,
    pub memory_bytes_per_second: f64,
    /// Whether a watchdog limits how long a kernel may run.
    pub has_watchdog: bool,
}

impl Facts {
    /// The compute capability without its dot.
    pub fn architecture(&self) -> u32 {
        10 * self.compute_capability.0 + self.compute_capability.1
    }

    /// Whether the kernels for this generation have been proved on a real GPU of it.
    pub(super) fn is_proven(&self) -> bool {
        self.architecture() == 90
    }

    /// The shared memory of a block that has its SM to itself, but for the long kernel.
    pub(super) fn shared_bytes_beside_spin(&self) -> u32 {
        self.shared_bytes - 1024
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

/// Code that the driver loads as one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Program {
    Memory,
    Product,
    Spin,
    Load(Engine),
    Chains(&'static str),
}

#[derive(Debug, Clone, Copy)]
pub enum Kernel {
    Spread(Spread),
    Weigh(Weigh),
    CheckExact(CheckExact),
    CheckRotated(CheckRotated),
    Memory(MemoryPass),
    /// With the threads of a block. There is a block for each SM.
    Chains(&'static Family, u32, Chains),
    /// There is a block for each SM.
    Load(Engine, Load),
}

impl Kernel {
    pub fn program(&self) -> Program {
        match *self {
            Self::Spread(_) | Self::Weigh(_) | Self::CheckExact(_) | Self::CheckRotated(_) => {
                Program::Product
            }
            Self::Memory(_) => Program::Memory,
            Self::Chains(family, ..) => Program::Chains(family.name),
            Self::Load(engine, _) => Program::Load(engine),
        }
    }
}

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
    /// Room for the copy engine's description of all that memory.
    pub tensor_map: u64,
    pub upset: Upset,
    /// A zero that the compiler does not know of.
    pub zero: u64,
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
    /// One step multiplies by this and adds one.
    pub const MULTIPLIER: u64 = 6_364_136_223_846_793_005;
}
