//! Versions of toolkits and drivers.

use std::{fmt, str::FromStr};

/// Numbers with dots between them, kept as written: `12.4`, `302.06.03`, `5.0.7RC`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Version {
    text: String,
    numbers: Vec<u32>,
}

impl Version {
    /// From CUDA's own form, 1000 × major + 10 × minor.
    pub fn from_cuda(number: u32) -> Self {
        let (major, minor) = (number / 1000, number % 1000 / 10);
        Self {
            text: format!("{major}.{minor}"),
            numbers: vec![major, minor],
        }
    }

    /// The first word of `text` that is a version with a dot in it.
    pub fn first_in(text: &str) -> Option<Self> {
        let mut dotted = text.split_whitespace().filter(|word| word.contains('.'));
        dotted.find_map(|word| word.parse().ok())
    }

    /// Major and minor.
    pub fn release(&self) -> (u32, u32) {
        (self.numbers[0], self.numbers.get(1).copied().unwrap_or(0))
    }

    /// `7.0` covers `7.0.28`, but not `7.5`.
    pub(super) fn covers(&self, other: &Self) -> bool {
        other.numbers.starts_with(&self.numbers)
    }
}

impl FromStr for Version {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let numbers = text
            .trim_end_matches(|c: char| c.is_ascii_alphabetic())
            .split('.')
            .map(str::parse)
            .collect::<Result<_, _>>()
            .map_err(|_| format!("{text:?} is not a version such as \"12.4\" or \"550.54.15\""))?;
        Ok(Self {
            text: text.to_owned(),
            numbers,
        })
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

serde_as_text!(Version);
