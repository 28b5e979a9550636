//! The text by which a message is known.

use std::{fmt, str::FromStr};

use super::fields::{NAME_LENGTH, address};
use crate::pci::PciAddress;

const ADDRESS: &str = "{pci}";

/// It fits a message from its start. `*` stands for any text, and `{pci}` for the address of the
/// device that the message is about.
#[derive(Debug, Clone, PartialEq)]
pub(super) struct Pattern {
    text: String,
    /// What lies between the stars.
    parts: Vec<Part>,
}

#[derive(Debug, Clone, PartialEq)]
struct Part {
    words: String,
    /// What follows the address, if one follows `words`.
    after_address: Option<String>,
}

/// A message that fits.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Fit {
    pub pci: Option<PciAddress>,
}

impl Pattern {
    pub(super) fn fit(&self, message: &str) -> Option<Fit> {
        let (first, others) = self.parts.split_first()?;
        let (mut pci, mut rest) = first.strip(message)?;
        for part in others {
            let mut places = rest.match_indices(&*part.words);
            let (found, after) = places.find_map(|(at, _)| part.strip(&rest[at..]))?;
            (pci, rest) = (pci.or(found), after);
        }
        Some(Fit { pci })
    }

    pub(super) fn longest_words(&self) -> &str {
        let longest = self.fixed_words().max_by_key(|words| words.len());
        longest.unwrap_or_default()
    }

    fn fixed_words(&self) -> impl Iterator<Item = &str> {
        let parts = self.parts.iter();
        parts.flat_map(|part| [&*part.words, part.after_address.as_deref().unwrap_or("")])
    }
}

impl Part {
    fn strip<'a>(&self, text: &'a str) -> Option<(Option<PciAddress>, &'a str)> {
        let rest = text.strip_prefix(&*self.words)?;
        let Some(after) = &self.after_address else {
            return Some((None, rest));
        };
        let (pci, rest) = address(rest)?;
        Some((Some(pci), rest.strip_prefix(&**after)?))
    }
}

impl FromStr for Pattern {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.matches(ADDRESS).count() > 1 {
            return Err(format!("{ADDRESS} may stand only once"));
        }
        if let Some(odd) = text.chars().find(|c| !c.is_ascii()) {
            return Err(format!(
                "the kernel writes ASCII, so {odd:?} would never fit; type it again, or put * in its place"
            ));
        }
        let part = |text: &str| {
            let (words, after) = text.split_once(ADDRESS).unzip();
            Part {
                words: words.unwrap_or(text).to_owned(),
                after_address: after.map(str::to_owned),
            }
        };
        let pattern = Self {
            text: text.to_owned(),
            parts: text.trim().split('*').map(part).collect(),
        };
        if pattern.fixed_words().map(str::len).sum::<usize>() <= NAME_LENGTH {
            return Err(format!(
                "give more than {NAME_LENGTH} characters besides * and {ADDRESS}, or a user could \
                 name a process so that it fits"
            ));
        }
        Ok(pattern)
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

serde_as_text!(Pattern);
