//! What a record is about, as the catalogue looks it up.

use std::{fmt, str::FromStr};

use crate::catalogue::OwnName;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Xid,
    Sxid,
    Aer,
    /// One that the catalogue or the site knows by its text.
    Message(OwnName),
}

impl FromStr for Kind {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let name = OwnName::new(text).ok_or(OwnName::RULE)?;
        let numbered = [Self::Xid, Self::Sxid, Self::Aer].into_iter();
        let mut numbered = numbered.filter(|kind| kind.to_string().eq_ignore_ascii_case(text));
        Ok(numbered.next().unwrap_or(Self::Message(name)))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Xid => "xid",
            Self::Sxid => "sxid",
            Self::Aer => "aer",
            Self::Message(name) => name.as_str(),
        })
    }
}

serde_as_text!(Kind);

words! {
    /// What a message says of itself, where the code alone does not decide.
    pub(super) enum Variant {
        Corrected = "corrected",
        NonFatal = "non-fatal",
        Fatal = "fatal",
        Recovered = "recovered",
        DrainPeers = "drain-peers",
        RecoverDomain = "recover-domain",
        NeedsReset = "needs-reset",
        NeedsReboot = "needs-reboot",
    }
}

/// All that the catalogue needs to know of a record.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Topic {
    pub kind: Kind,
    pub code: Option<u32>,
    pub(super) variant: Option<Variant>,
    /// The Xid that this one names as its cause.
    pub(super) caused_by: Option<u32>,
}

impl Topic {
    pub(super) fn new(kind: Kind, code: Option<u32>, variant: Option<Variant>) -> Self {
        Self {
            kind,
            code,
            variant,
            caused_by: None,
        }
    }

    /// The Xid that it names as its cause, or else itself.
    pub(super) fn origin(self) -> Self {
        self.caused_by
            .map_or(self, |code| Self::new(Kind::Xid, Some(code), None))
    }
}
