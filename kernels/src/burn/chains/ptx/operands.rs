//! The PTX that makes a step's operands from the hashes and the tick.

use super::kernel::{Kernel, vector};
use crate::burn::chains::{
    family::Instruction,
    hash::source_chain,
    operand::{
        Float, Operand, Place, STRIDES, Space, Values, WARP, uniform_factor, variant_offset,
    },
};

/// A matrix of 32 rows of 32 bytes, in blocks of 8 rows of 16 bytes.
pub(super) const TILE_BYTES: u32 = 1024;
const TILE_STRIDES: u64 = (128 >> 4) << 16 | (256 >> 4) << 32;

impl Kernel<'_> {
    /// For each operand that is a floating-point number, a word of its exponents. Empty for others.
    pub(super) fn scales(&mut self, instruction: &Instruction) -> Vec<String> {
        let (mut scales, mut exponents) = (Vec::new(), Vec::new());
        for (place, operand) in instruction.operands.iter().enumerate() {
            let (scale, word) = match operand.values {
                Values::Float(float) => {
                    let fraction =
                        self.compute(32, "mul.lo.u32", &format!("%tick, {:#x}", STRIDES[place]));
                    let scale = self.scale(float, &fraction, &scales);
                    let word = self.exponents(float, &scale);
                    (scale, word)
                }
                _ => Default::default(),
            };
            scales.push(scale);
            exponents.push(word);
        }
        exponents
    }

    /// The variants of each operand.
    pub(super) fn operands(
        &mut self,
        instruction: &Instruction,
        executions: usize,
        scales: &[String],
    ) -> Vec<Vec<String>> {
        let (mut operands, mut sources) = (Vec::new(), 0);
        for (place, operand) in instruction.operands.iter().enumerate() {
            let stride = STRIDES[place % STRIDES.len()];
            let fraction = |kernel: &mut Self, offset: u32| {
                kernel.compute(
                    32,
                    "mad.lo.u32",
                    &format!("%tick, {stride:#x}, {offset:#x}"),
                )
            };
            let (count, words) = (
                instruction.variants(place, executions),
                operand.registers.words(),
            );
            let variant = |variant| {
                let offset = variant_offset(variant, count);
                match operand.values {
                    Values::Uniform => {
                        let factor = uniform_factor(place, variant);
                        self.compute(32, "mul.lo.u32", &format!("%tick, {factor:#x}"))
                    }
                    Values::Address(at) => {
                        let fraction = fraction(self, offset);
                        self.address(at, &fraction)
                    }
                    Values::Tile(_) => {
                        let fraction = fraction(self, offset);
                        self.descriptor(&fraction)
                    }
                    Values::Bits(_) | Values::Float(_) => {
                        self.drawn(operand, &scales[place], sources + variant * words)
                    }
                }
            };
            operands.push(Vec::from_iter((0..count).map(variant)));
            sources += count * words;
        }
        operands
    }

    pub(super) fn scale(&mut self, float: Float, fraction: &str, earlier: &[String]) -> String {
        let scale = self.compute(32, "mul.hi.u32", &format!("{fraction}, {}", float.choices));
        self.emit(&format!("add.s32 {scale}, {scale}, {};", float.from));
        for (times, other) in float.follows.iter().zip(earlier) {
            if *times != 0 {
                self.emit(&format!("mad.lo.s32 {scale}, {other}, {times}, {scale};"));
            }
        }
        if float.follows != [0, 0] {
            let (lowest, highest) = (float.format.lowest(), float.format.highest());
            self.emit(&format!(
                "max.s32 {scale}, {scale}, {lowest};\nmin.s32 {scale}, {scale}, {highest};"
            ));
        }
        scale
    }

    pub(super) fn exponents(&mut self, float: Float, scale: &str) -> String {
        let (unit, bias) = (float.unit(), float.format.bias().cast_unsigned());
        self.compute(
            32,
            "mad.lo.u32",
            &format!("{scale}, {unit:#x}, {:#x}", bias * unit),
        )
    }

    pub(super) fn float_word(&mut self, float: Float, exponents: &str, hash: &str) -> String {
        let drawn = self.compute(32, "and.b32", &format!("{hash}, {:#x}", float.mask()));
        self.compute(32, "add.u32", &format!("{drawn}, {exponents}"))
    }

    /// An operand made from the hashes, starting with the step's word number `source`.
    fn drawn(&mut self, operand: &Operand, exponents: &str, source: usize) -> String {
        let bits = operand.registers.bits;
        let word = |index: usize| {
            let hash = format!("%h{}", source_chain(source + index, self.family.chains));
            match operand.values {
                Values::Float(float) if bits < 64 || index % 2 == 1 => {
                    self.float_word(float, exponents, &hash)
                }
                Values::Bits(mask) if mask != u32::MAX => {
                    self.compute(32, "and.b32", &format!("{hash}, {mask:#x}"))
                }
                _ => hash,
            }
        };
        let words = Vec::from_iter((0..operand.registers.words()).map(word));
        let register = |words: &[String]| match bits {
            16 => self.compute(16, "cvt.u16.u32", &words[0]),
            32 => words[0].clone(),
            _ => self.compute(64, "mov.b64", &vector(words)),
        };
        vector(&Vec::from_iter(
            words.chunks(bits.div_ceil(32) as usize).map(register),
        ))
    }

    fn row(&mut self, space: Space, row_bytes: u32, fraction: &str) -> String {
        let rows = self.compute(32, "div.u32", &format!("{}, {row_bytes}", capacity(space)));
        self.compute(32, "mul.hi.u32", &format!("{fraction}, {rows}"))
    }

    fn address(&mut self, place: Place, fraction: &str) -> String {
        let (slots, bytes) = (place.slots(self.family.threads), place.bytes);
        let slot = self.row(place.space, slots * bytes, fraction);
        if slots > 1 {
            let thread = if slots == WARP { "%lane" } else { "%thread" };
            self.emit(&format!(
                "and.b32 %t0, {slot}, 31;
                xor.b32 %t0, %t0, {thread};
                mad.lo.u32 {slot}, {slot}, {slots}, %t0;"
            ));
        }
        let base = match place.space {
            Space::Shared => "%shared".into(),
            Space::Constant => self.compute(32, "mov.u32", "constants"),
            Space::Local => self.compute(32, "mov.u32", "local_memory"),
            Space::NearTable | Space::Table => "%rd_table".into(),
            Space::Scratch => "%rd_scratch".into(),
        };
        let operands = format!("{slot}, {bytes}, {base}");
        match place.space.is_global() {
            true => self.compute(64, "mad.wide.u32", &operands),
            false => self.compute(32, "mad.lo.u32", &operands),
        }
    }

    fn descriptor(&mut self, fraction: &str) -> String {
        let tile = self.row(Space::Shared, TILE_BYTES, fraction);
        self.emit(&format!(
            "mad.lo.u32 {tile}, {tile}, {TILE_BYTES}, %shared;\nbfe.u32 {tile}, {tile}, 4, 14;"
        ));
        let start = self.compute(64, "cvt.u64.u32", &tile);
        self.compute(64, "or.b64", &format!("{start}, {TILE_STRIDES:#x}"))
    }
}

/// In bytes, as a register or a number.
pub(super) fn capacity(space: Space) -> String {
    match space {
        Space::Shared => "%shared_bytes".into(),
        Space::Constant => Space::CONSTANT_BYTES.to_string(),
        Space::Local => Space::LOCAL_BYTES.to_string(),
        Space::NearTable => Space::NEAR_TABLE_BYTES.to_string(),
        Space::Table => "%table_bytes".into(),
        Space::Scratch => "%scratch_bytes".into(),
    }
}
