//! A kernel's text as it grows, and the names of its registers.

use crate::burn::chains::{
    family::Family,
    hash::{GOLDEN, ODD},
};

pub(super) struct Kernel<'a> {
    pub family: &'a Family,
    pub body: String,
    /// How many have been named, of all widths together.
    pub registers: usize,
}

/// A result or an operand as PTX writes it.
pub(super) fn vector(registers: &[String]) -> String {
    match registers {
        [one] => one.clone(),
        many => format!("{{{}}}", many.join(", ")),
    }
}

impl Kernel<'_> {
    pub(super) fn emit(&mut self, code: &str) {
        for line in code.trim().lines() {
            self.body.extend(["    ", line.trim(), "\n"]);
        }
    }

    /// Named as NVIDIA's compilers would, so that tools can tell its width.
    pub(super) fn register(&mut self, bits: u32) -> String {
        let kind = match bits {
            16 => "rs",
            32 => "r",
            _ => "rd",
        };
        self.registers += 1;
        format!("%{kind}{}", self.registers - 1)
    }

    /// Emits one instruction, and gives the new register that holds its result.
    pub(super) fn compute(&mut self, bits: u32, operation: &str, operands: &str) -> String {
        let result = self.register(bits);
        self.emit(&format!("{operation} {result}, {operands};"));
        result
    }

    pub(super) fn scramble(&mut self, word: &str) {
        self.emit(&format!(
            "mul.lo.u32 {word}, {word}, {GOLDEN:#x};
            shr.u32 %t2, {word}, 15;
            xor.b32 {word}, {word}, %t2;
            mul.lo.u32 {word}, {word}, {ODD:#x};
            shr.u32 %t2, {word}, 16;
            xor.b32 {word}, {word}, %t2;"
        ));
    }
}
