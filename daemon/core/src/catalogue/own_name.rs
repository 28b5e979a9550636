//! The name of a site's own test.

use std::{
    cmp::Ordering,
    fmt,
    hash::{Hash, Hasher},
};

use arrayvec::ArrayString;

const LONGEST: usize = 32;

/// It keeps the site's spelling. Like the built-in words, it equals itself in any case and with
/// `_` for `-`.
#[derive(Debug, Clone, Copy)]
pub struct OwnName(ArrayString<LONGEST>);

impl OwnName {
    pub(crate) const RULE: &str =
        "a name is 1 to 32 letters, digits, - and _, and starts with a letter or digit";

    /// `None` unless `text` is safe in a fault's id, a scheduler's reason and a command line.
    pub(crate) fn new(text: &str) -> Option<Self> {
        let plain = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
        let is_safe =
            text.starts_with(|c: char| c.is_ascii_alphanumeric()) && text.chars().all(plain);
        ArrayString::from(text).ok().filter(|_| is_safe).map(Self)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn folded(&self) -> impl Iterator<Item = u8> {
        self.0.bytes().map(|byte| match byte {
            b'_' => b'-',
            other => other.to_ascii_lowercase(),
        })
    }
}

impl Ord for OwnName {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded().cmp(other.folded())
    }
}

impl PartialOrd for OwnName {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for OwnName {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for OwnName {}

impl Hash for OwnName {
    fn hash<H: Hasher>(&self, state: &mut H) {
        Vec::from_iter(self.folded()).hash(state);
    }
}

impl fmt::Display for OwnName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}
