//! Dense chains: for each instruction, a loop that folds every result into a hash, which also
//! supplies the next operands. Sound SMs all reach the same signature.
//!
//! `families` is the one table of what is tested. `ptx` turns a family into a kernel for the GPU at
//! hand, and `host` works out the signature of a short run. The two must stay in step.

mod families;
mod family;
mod hash;
mod host;
mod lane;
mod operand;
mod ptx;
#[cfg(test)]
mod tests;

pub use families::FAMILIES;
pub use family::{Family, Instruction, Support};
pub use hash::table_word;
pub use host::signature;
pub use operand::WARP;
pub use ptx::module;
