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
mod tensor;
mod warp;

use std::sync::LazyLock;

use super::Family;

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

/// A reference that takes the first word of each operand, and gives a word.
macro_rules! words {
    (|$($name:ident),+| $result:expr) => {
        |lane| {
            let [$($name,)+ ..] = lane.words();
            let result: u32 = $result;
            result.into()
        }
    };
}

/// A reference that takes each operand as a number of one type, and gives any number.
macro_rules! numbers {
    ($type:ty, |$($name:ident),+| $result:expr) => {
        |lane| {
            let [$($name,)+ ..] = lane.operands().map(<$type as super::Number>::read);
            super::Number::bits($result)
        }
    };
}

/// A reference that works on each half of its operands' words.
macro_rules! halves {
    ($type:ty, |$($name:ident),+| $result:expr) => {
        |lane| {
            let half = |shift: u32| {
                let read = |operand: u128| <$type as super::Number>::read(operand >> shift);
                let [$($name,)+ ..] = lane.operands().map(read);
                super::Number::bits($result) << shift
            };
            half(0) | half(16)
        }
    };
}

use {halves, numbers, words};

/// A number in the low bits of an operand or a result.
trait Number {
    fn read(bits: u128) -> Self;
    fn bits(self) -> u128;
}

macro_rules! number {
    ($($type:ty: $unsigned:ty),+) => {$(
        impl Number for $type {
            fn read(bits: u128) -> Self {
                bytemuck::cast(bits as $unsigned)
            }

            fn bits(self) -> u128 {
                bytemuck::cast::<Self, $unsigned>(self).into()
            }
        }
    )+};
}

number!(u16: u16, i32: u32, u32: u32, i64: u64, u64: u64, f32: u32, f64: u64);

impl<S: rustc_apfloat::ieee::Semantics> Number for rustc_apfloat::ieee::IeeeFloat<S> {
    fn read(bits: u128) -> Self {
        rustc_apfloat::Float::from_bits(bits & ((1 << S::BITS) - 1))
    }

    fn bits(self) -> u128 {
        rustc_apfloat::Float::to_bits(self)
    }
}
