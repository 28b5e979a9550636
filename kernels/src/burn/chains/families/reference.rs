//! Short ways to write the host's reference for an instruction.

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
            let [$($name,)+ ..] = lane.operands().map(<$type as super::reference::Number>::read);
            super::reference::Number::bits($result)
        }
    };
}

/// A reference that works on each half of its operands' words.
macro_rules! halves {
    ($type:ty, |$($name:ident),+| $result:expr) => {
        |lane| {
            let half = |shift: u32| {
                let read = |operand: u128| <$type as super::reference::Number>::read(operand >> shift);
                let [$($name,)+ ..] = lane.operands().map(read);
                super::reference::Number::bits($result) << shift
            };
            half(0) | half(16)
        }
    };
}

pub(super) use {halves, numbers, words};

/// A number in the low bits of an operand or a result.
pub(super) trait Number {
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
