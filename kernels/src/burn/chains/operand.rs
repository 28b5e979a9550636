//! What an instruction is given, and how that is made from the hashes.
//!
//! A step's *tick* is the same for a whole warp. It sweeps the exponents and the addresses evenly,
//! and the hashes fill in signs, mantissas and the exponent's last bits.

pub const WARP: u32 = 32;

/// A tick times one of these, as a fraction of 2³², covers three dimensions evenly.
pub(super) const STRIDES: [u32; 3] = [0xd1b5_4a33, 0xabc9_8389, 0x8cb9_2ba7];

/// The registers of a result or an operand.
#[derive(Debug, Clone, Copy)]
pub(super) struct Registers {
    pub bits: u32,
    pub count: usize,
}

pub(super) const HALF_WORD: Registers = Registers { bits: 16, count: 1 };
pub(super) const WORD: Registers = Registers { bits: 32, count: 1 };
pub(super) const DOUBLE_WORD: Registers = Registers { bits: 64, count: 1 };

impl Registers {
    pub(super) const fn times(self, count: usize) -> Self {
        Self { count, ..self }
    }

    pub(super) fn words(self) -> usize {
        self.count * self.bits.div_ceil(32) as usize
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Operand {
    pub registers: Registers,
    pub values: Values,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Values {
    /// These bits of a hash.
    Bits(u32),
    /// The same in every thread, which lets the compiler use the SM's scalar unit.
    Uniform,
    Float(Float),
    Address(Place),
    /// The descriptor of a matrix in shared memory, which is filled with such numbers.
    Tile(Float),
}

pub(super) const fn bits(mask: u32) -> Operand {
    Operand {
        registers: WORD,
        values: Values::Bits(mask),
    }
}

pub(super) const B32: Operand = bits(u32::MAX);
pub(super) const B64: Operand = Operand {
    registers: DOUBLE_WORD,
    ..B32
};
pub(super) const UNIFORM: Operand = Operand {
    registers: WORD,
    values: Values::Uniform,
};

impl Operand {
    pub(super) const fn times(self, count: usize) -> Self {
        let registers = self.registers.times(count);
        Self { registers, ..self }
    }

    /// Only the low half of its word.
    pub(super) const fn low_half(self) -> Self {
        let registers = HALF_WORD;
        Self { registers, ..self }
    }

    pub(super) const fn positive(mut self) -> Self {
        if let Values::Float(float) = &mut self.values {
            float.signed = false;
        }
        self
    }

    /// A matrix of such numbers in shared memory.
    pub(super) const fn tile(mut self) -> Self {
        if let Values::Float(float) = self.values {
            self.values = Values::Tile(float);
        }
        self.registers = DOUBLE_WORD;
        self
    }

    pub(super) fn is_address(&self) -> bool {
        matches!(self.values, Values::Address(_))
    }
}

/// A floating-point format, as it lies in a word: the high word of a double, or several narrow
/// numbers side by side.
#[derive(Debug, Clone, Copy)]
pub(super) struct Format {
    registers: Registers,
    element_bits: u32,
    pub exponent_bits: u32,
    /// How many of the exponent's last bits come from the hash.
    loose_bits: u32,
    /// Exponents further apart than this give an adder nothing to do.
    precision: i32,
}

const fn format(element_bits: u32, exponent_bits: u32, loose_bits: u32) -> Format {
    Format {
        registers: WORD,
        element_bits,
        exponent_bits,
        loose_bits,
        precision: (element_bits - exponent_bits) as i32,
    }
}

pub(super) const F32: Format = format(32, 8, 3);
pub(super) const F64: Format = Format {
    registers: DOUBLE_WORD,
    precision: 53,
    ..format(32, 11, 3)
};
pub(super) const F16X2: Format = format(16, 5, 2);
pub(super) const BF16X2: Format = format(16, 8, 2);
pub(super) const E4M3X4: Format = format(8, 4, 2);
pub(super) const E5M2X4: Format = format(8, 5, 2);

impl Format {
    pub(super) const fn bias(self) -> i32 {
        (1 << (self.exponent_bits - 1)) - 1
    }

    const fn span(self) -> i32 {
        1 << self.loose_bits
    }

    /// The scale of the subnormals.
    pub(super) const fn lowest(self) -> i32 {
        -self.bias()
    }

    /// The highest scale at which every number is finite.
    pub(super) const fn highest(self) -> i32 {
        self.bias() + 1 - self.span()
    }

    const fn operand(self, from: i32, to: i32, follows: [i32; 2]) -> Operand {
        let float = Float {
            format: self,
            signed: true,
            from,
            choices: (to - from + 1) as u32,
            follows,
        };
        Operand {
            registers: self.registers,
            values: Values::Float(float),
        }
    }

    /// Every finite number.
    pub(super) const fn any(self) -> Operand {
        self.operand(self.lowest(), self.highest(), [0, 0])
    }

    /// Sizes from 2^`from` to just under 2^`to`.
    pub(super) const fn within(self, from: i32, to: i32) -> Operand {
        self.operand(from, to - self.span(), [0, 0])
    }

    /// Near enough to the first operand for the bits of both to matter.
    pub(super) const fn near(self) -> Operand {
        self.operand(-self.precision, self.precision, [1, 0])
    }

    /// Such that its product with the first operand has any finite size.
    pub(super) const fn factor(self) -> Operand {
        let span = self.span();
        self.operand(self.lowest() - span, self.highest() - span, [-1, 0])
    }

    /// Near the product of the first two operands.
    pub(super) const fn addend(self) -> Operand {
        self.operand(-self.precision, self.precision, [1, 1])
    }
}

/// Numbers of one *scale* in each step: their exponents are that or a little more.
#[derive(Debug, Clone, Copy)]
pub(super) struct Float {
    pub format: Format,
    signed: bool,
    /// The tick picks one of `choices` scales, starting with this.
    pub from: i32,
    pub choices: u32,
    /// How many times the scales of the first two operands are added to that.
    pub follows: [i32; 2],
}

impl Float {
    /// Sets the last bit of each number in a word.
    fn ones(self) -> u32 {
        u32::MAX / (u32::MAX >> (32 - self.format.element_bits))
    }

    fn mantissa_bits(self) -> u32 {
        self.format.element_bits - 1 - self.format.exponent_bits
    }

    /// The bits that come from the hash.
    pub(super) fn mask(self) -> u32 {
        let sign = u32::from(self.signed) << (self.format.element_bits - 1);
        (sign | ((1 << (self.mantissa_bits() + self.format.loose_bits)) - 1)) * self.ones()
    }

    /// Adding this to a word doubles its numbers.
    pub(super) fn unit(self) -> u32 {
        self.ones() << self.mantissa_bits()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Space {
    Shared,
    Constant,
    Local,
    /// As much of the table as stays in an SM's own cache.
    NearTable,
    /// Global memory that no kernel writes.
    Table,
    /// The block's own global memory.
    Scratch,
}

/// Memory in rows, of which the tick picks one for each execution.
#[derive(Debug, Clone, Copy)]
pub(super) struct Place {
    pub space: Space,
    /// What one thread accesses.
    pub bytes: u32,
    /// Whether a row has a slot for each thread of the block, which may then write it.
    pub owned: bool,
}

impl Space {
    pub(super) const CONSTANT_BYTES: u32 = 2 << 10;
    pub(super) const LOCAL_BYTES: u32 = 16;
    pub(super) const NEAR_TABLE_BYTES: u32 = 24 << 10;

    pub(super) const fn is_global(self) -> bool {
        matches!(self, Self::NearTable | Self::Table | Self::Scratch)
    }

    const fn place(self, bytes: u32, owned: bool) -> Operand {
        Operand {
            registers: if self.is_global() { DOUBLE_WORD } else { WORD },
            values: Values::Address(Place {
                space: self,
                bytes,
                owned,
            }),
        }
    }

    /// An address that any warp may read.
    pub(super) const fn common(self, bytes: u32) -> Operand {
        self.place(bytes, false)
    }

    /// An address that only this thread uses.
    pub(super) const fn own(self, bytes: u32) -> Operand {
        self.place(bytes, true)
    }
}

impl Place {
    /// The slots in a row. A thread's is its number, with the row's number flipping the last five
    /// bits, so that every lane meets every bank.
    pub(super) fn slots(self, threads: u32) -> u32 {
        match self.space {
            Space::Constant | Space::Local => 1,
            _ if self.owned => threads,
            _ => WARP,
        }
    }
}

/// Added to the tick's fraction, so that the variants of an address lie in different rows.
pub(super) fn variant_offset(variant: usize, variants: usize) -> u32 {
    ((variant as u64) << 32).div_euclid(variants as u64) as u32
}

/// A uniform operand is the tick times this.
pub(super) fn uniform_factor(place: usize, variant: usize) -> u32 {
    STRIDES[place].wrapping_pow(1 + variant as u32)
}
