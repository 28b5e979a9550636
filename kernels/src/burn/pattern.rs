//! What memory is filled with: a function of each word's place, so that no copy need be kept.

/// A bijection in which every bit of the input reaches every bit of the output.
pub fn mix(mut x: u64) -> u64 {
    x = x.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    x ^= x >> 32;
    x = x.wrapping_mul(0xd6e8_feb8_6659_fd93);
    x ^ (x >> 32)
}

/// The seed of the `count`th part of a test.
pub(super) fn derive(seed: u64, count: u64) -> u64 {
    mix(mix(!seed).wrapping_add(count))
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(u64)]
enum Kind {
    None,
    Solid,
    Address,
    Walking,
    Random,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[repr(C)]
pub struct Pattern {
    kind: Kind,
    key: u64,
    invert: u64,
}

impl Pattern {
    /// Nothing to verify, or nothing to write.
    pub const NONE: Self = Self::new(Kind::None, 0);
    pub(super) const ZEROS: Self = Self::new(Kind::Solid, 0);

    const fn new(kind: Kind, key: u64) -> Self {
        Self {
            kind,
            key,
            invert: 0,
        }
    }

    /// Each word holds its own address, in memory that starts at `base`.
    pub(super) fn address(base: u64) -> Self {
        Self::new(Kind::Address, base)
    }

    /// Each word has one bit set, one further left than in the word before.
    pub(super) fn walking(shift: u64) -> Self {
        Self::new(Kind::Walking, shift)
    }

    pub(super) fn random(seed: u64) -> Self {
        Self::new(Kind::Random, seed)
    }

    pub fn inverse(self) -> Self {
        Self {
            invert: !self.invert,
            ..self
        }
    }

    pub fn word(self, index: u64) -> u64 {
        self.invert
            ^ match self.kind {
                Kind::None | Kind::Solid => self.key,
                Kind::Address => self.key.wrapping_add(8 * index),
                Kind::Walking => 1 << (self.key.wrapping_add(index) % 64),
                Kind::Random => mix(self.key.wrapping_add(index)),
            }
    }

    pub(super) fn name(self) -> &'static str {
        match self.kind {
            Kind::None | Kind::Solid => "moving-inversions",
            Kind::Address => "own-address",
            Kind::Walking => "walking-bit",
            Kind::Random => "random",
        }
    }
}
