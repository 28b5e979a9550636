//! What `sm` tests. An instruction is one entry: its PTX name, its result, its operands, and where
//! the host can, its right answer. A family is a function that lists some, and a line below.
//!
//! After a change, run `kernels/generate-ptx`, and on a GPU the test `every_reference_matches`.

mod compare;
mod conversion;
mod copies;
mod floating;
mod integer;
mod memory;
mod reference;
mod tensor;
mod warp;

use std::sync::LazyLock;

use super::family::Family;
use crate::burn::facts::Facts;

/// In running order. A family comes after those that its own kernel relies on, so that the first
/// to go wrong is the one to blame.
pub static FAMILIES: LazyLock<Vec<Family>> = LazyLock::new(|| {
    vec![
        integer::integer(),
        integer::registers(),
        compare::compare(),
        integer::uniform(),
        integer::branch(),
        floating::fp32(),
        floating::fp64(),
        floating::fp16(),
        floating::bf16(),
        conversion::conversion(),
        floating::special_function(),
        warp::shuffle(),
        memory::shared_memory(),
        memory::constant_memory(),
        memory::l1_cache(),
        memory::l2_cache(),
        memory::atomics(),
        warp::matrix_move(),
        tensor::tensor(),
        tensor::warpgroup_tensor(),
        copies::async_copy(),
        copies::bulk_copy(),
        copies::cluster(),
    ]
});

impl Family {
    pub fn named(name: &str) -> Option<&'static Self> {
        FAMILIES.iter().find(|family| family.name == name)
    }

    /// Those that have an instruction for this GPU.
    pub fn all_on(facts: &Facts) -> impl Iterator<Item = &'static Self> {
        (FAMILIES.iter()).filter(|family| family.instructions(facts).next().is_some())
    }
}
