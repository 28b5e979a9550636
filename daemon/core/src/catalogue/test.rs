//! The tests and profiles.

use std::{fmt, str::FromStr};

use super::OwnName;
use crate::text::{UnknownWord, find_word};

/// As `words!`, with one more variant for the tests that a site names.
macro_rules! tests {
    (pub enum Test { $($variant:ident = $word:literal,)+ }) => {
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Test {
            $($variant,)+
            /// A `[tests.own.NAME]`, which the config may no longer have.
            Own(OwnName),
        }

        impl Test {
            /// The built-in ones.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            pub const WORDS: &[&str] = &[$($word),+];

            pub fn word(&self) -> &str {
                match self {
                    $(Self::$variant => $word,)+
                    Self::Own(name) => name.as_str(),
                }
            }
        }
    };
}

tests! {
    pub enum Test {
        GemmFp64 = "gemm-fp64",
        GemmFp32 = "gemm-fp32",
        GemmTf32 = "gemm-tf32",
        GemmBf16 = "gemm-bf16",
        GemmFp16 = "gemm-fp16",
        GemmFp8 = "gemm-fp8",
        GemmInt8 = "gemm-int8",
        Sweep = "sweep",
        Memory = "memory",
        Sm = "sm",
        Tensor = "tensor",
        Power = "power",
        Pcie = "pcie",
        Peer = "peer",
        LongKernel = "long-kernel",
        Toolchain = "toolchain",
        Mpi = "mpi",
        Selftest = "selftest",
        Shmoo = "shmoo",
    }
}

impl Test {
    pub fn is_own(self) -> bool {
        matches!(self, Self::Own(_))
    }
}

/// It takes any name that a site could give, so that state and reports open without the config.
/// What people type goes through [`crate::own::OwnTests::select`].
impl FromStr for Test {
    type Err = UnknownWord;

    fn from_str(word: &str) -> Result<Self, UnknownWord> {
        let built_in = find_word(word, Self::WORDS).map(|index| Self::ALL[index]);
        built_in.or_else(|unknown| OwnName::new(word.trim()).map(Self::Own).ok_or(unknown))
    }
}

impl fmt::Display for Test {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.word())
    }
}

serde_as_text!(Test);

words! {
    /// In rising order of depth.
    pub enum Profile {
        Quick = "quick",
        Standard = "standard",
        BurnIn = "burn-in",
    }
}

/// One word after `diag`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selection {
    Profile(Profile),
    Test(Test),
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        word.parse().map(Self::Profile).or_else(|_| {
            word.parse()
                .map(Self::Test)
                .map_err(|unknown| format!("{unknown}, {}", Profile::WORDS.join(", ")))
        })
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Profile(profile) => profile.fmt(f),
            Self::Test(test) => test.fmt(f),
        }
    }
}

serde_as_text!(Selection);
