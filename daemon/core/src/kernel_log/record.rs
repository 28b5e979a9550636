//! The kernel messages that concern GPUs.
//!
//! A user chooses a process's name: up to 15 bytes of anything, line ends included. So each
//! message is known by its start, every such start is longer than a name, and flags are read only
//! from text that lies beyond the longest possible name.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{pci::PciAddress, text::leading_digits};

/// The kernel's `TASK_COMM_LEN`, less its terminator.
pub(super) const NAME_LENGTH: usize = 15;

const PROBE_FAILED: &str = "NVRM: The NVIDIA GPU ";
const API_MISMATCH: &str = "NVRM: API mismatch";

words! {
    pub enum Kind {
        Xid = "xid",
        Sxid = "sxid",
        OffBus = "off-bus",
        InitFailed = "init-failed",
        ApiMismatch = "api-mismatch",
        Aer = "aer",
    }
}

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
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Topic {
    pub kind: Kind,
    pub code: Option<u32>,
    pub(super) variant: Option<Variant>,
}

impl Topic {
    /// `xid79`, `off-bus`.
    pub(super) fn fault_name(self) -> String {
        match self.code {
            Some(code) => format!("{}{code}", self.kind),
            None => self.kind.to_string(),
        }
    }
}

impl fmt::Display for Topic {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self.kind {
            Kind::Xid => "Xid",
            Kind::Sxid => "SXid",
            Kind::OffBus => "GPU lost",
            Kind::InitFailed => "RmInitAdapter",
            Kind::ApiMismatch => "API mismatch",
            Kind::Aer => "PCIe AER",
        })?;
        self.code.map_or(Ok(()), |code| write!(f, " {code}"))
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Record {
    pub topic: Topic,
    pub pci: Option<PciAddress>,
    /// Whether `pci` is a PCIe port, which may or may not have a GPU below it.
    pub on_port: bool,
    pub pid: Option<u32>,
    /// Up to its first comma. Like `text`, it may hold control characters.
    pub program: Option<String>,
    pub text: String,
}

impl Record {
    fn new(kind: Kind, pci: Option<PciAddress>, text: &str) -> Self {
        Self {
            topic: Topic {
                kind,
                code: None,
                variant: None,
            },
            pci,
            on_port: false,
            pid: None,
            program: None,
            text: text.to_owned(),
        }
    }

    /// The address of the switch or port that spoke, if it was not a GPU.
    pub(super) fn relay(&self) -> Option<PciAddress> {
        self.pci
            .filter(|_| self.on_port || self.topic.kind == Kind::Sxid)
    }
}

/// A cheap test that every message of interest passes.
pub(super) fn is_candidate(message: &str) -> bool {
    ["NVRM: ", "nvidia", "pcieport "]
        .iter()
        .any(|start| message.starts_with(start))
}

/// Whether `text` holds the words of one of the driver's errors, wherever in it.
pub(super) fn mentions_error(text: &str) -> bool {
    let words = [
        "has fallen off the bus",
        "RmInitAdapter failed",
        API_MISMATCH,
    ];
    text.contains("Xid (")
        || (text.contains("NVRM: ") && words.iter().any(|words| text.contains(words)))
}

pub(super) fn recognise(message: &str) -> Option<Record> {
    match message.strip_prefix("NVRM: ") {
        Some(rest) => xid(rest, message).or_else(|| driver_failure(rest, message)),
        None => sxid(message).or_else(|| aer(message)),
    }
}

/// Whether `message` stops short, so that `next`, though it has a prefix of its own, goes on with it.
pub(super) fn goes_on(message: &str, next: &str) -> bool {
    let broken =
        (is_open_sentence(message) && next.starts_with("NVRM: ")) || is_cut_in_name(message);
    broken && !next.starts_with(PROBE_FAILED) && recognise(next).is_none()
}

/// Whether `message` is the start of one of the driver's sentences of several lines.
pub(super) fn is_open_sentence(message: &str) -> bool {
    (message.starts_with(PROBE_FAILED) || message.starts_with(API_MISMATCH))
        && !message.ends_with('.')
}

/// Whether a line end in the process's name may have cut off the flags that decide this Xid.
fn is_cut_in_name(message: &str) -> bool {
    matches!(code_if_within_name(message), Some(94 | 144..=150 | 154))
}

/// Whether `message` is an Xid that ends where its process's name might still go on.
pub(super) fn ends_within_name(message: &str) -> bool {
    code_if_within_name(message).is_some()
}

fn code_if_within_name(message: &str) -> Option<u32> {
    // Every line of a flood comes by here, and few have a `name=` so near their end.
    let end = message
        .len()
        .saturating_sub(NAME_LENGTH * char::MAX_LEN_UTF8 + "name=".len());
    memchr::memchr_iter(b'=', &message.as_bytes()[end..])
        .find(|&at| message[..end + at].ends_with("name"))?;
    let (_, code, rest) = address_and_code(message.strip_prefix("NVRM: Xid (")?)?;
    let tail = split_pid(rest).1.strip_prefix("name=")?;
    (tail.chars().count() <= NAME_LENGTH).then_some(code)
}

/// A full address at the start of `text`, and what follows it.
fn address(text: &str) -> Option<(PciAddress, &str)> {
    let text = text.strip_prefix("PCI:").unwrap_or(text);
    let is_part = |byte: &u8| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'.');
    let length = text.bytes().take_while(is_part).count();
    let address = text[..length].trim_end_matches(':');
    if address.len() < "0000:00:00".len() {
        return None;
    }
    Some((address.parse().ok()?, &text[address.len()..]))
}

/// Reads `PCI:0000:3b:00 GPU-I:05): 94, `.
fn address_and_code(text: &str) -> Option<(PciAddress, u32, &str)> {
    let (pci, rest) = address(text)?;
    let rest = rest.split_once(')')?.1.strip_prefix(':')?;
    let (code, rest) = leading_digits(rest.trim_ascii_start());
    // Without the comma, a log that ends within the number would give another code.
    Some((
        pci,
        code.parse().ok()?,
        rest.strip_prefix(',')?.trim_ascii_start(),
    ))
}

fn xid(text: &str, message: &str) -> Option<Record> {
    let (pci, code, rest) = address_and_code(text.strip_prefix("Xid (")?)?;
    let (pid, rest) = split_pid(rest);
    let (program, body) = split_name(rest);
    let variant = xid_variant(code, body);
    Some(Record {
        topic: Topic {
            kind: Kind::Xid,
            code: Some(code),
            variant,
        },
        pid,
        program: program.map(str::to_owned),
        ..Record::new(Kind::Xid, Some(pci), message)
    })
}

fn split_pid(text: &str) -> (Option<u32>, &str) {
    match text
        .strip_prefix("pid=")
        .and_then(|rest| rest.split_once(','))
    {
        Some((pid, rest)) => (pid.parse().ok(), rest.trim_ascii_start()),
        None => (None, text),
    }
}

/// The name, and the part of what follows that no name can reach.
fn split_name(text: &str) -> (Option<&str>, &str) {
    let Some(text) = text.strip_prefix("name=") else {
        return (None, text);
    };
    let first = text.find(',').unwrap_or(text.len());
    let reach = text.char_indices().take(NAME_LENGTH + 1);
    let last = reach
        .filter(|&(_, c)| c == ',')
        .last()
        .map_or(first, |(at, _)| at);
    let name = Some(&text[..first]).filter(|name| !name.is_empty() && *name != "<unknown>");
    (name, &text[last..])
}

fn xid_variant(code: u32, body: &str) -> Option<Variant> {
    match code {
        94 => body.contains("RST: Yes").then_some(Variant::NeedsReset),
        144..=150 => body.split_ascii_whitespace().find_map(severity),
        // The values of NV2080_CTRL_GPU_RECOVERY_ACTION in the open driver.
        154 => match body.rsplit_once(" to 0x")?.1.split(' ').next()? {
            "0" => Some(Variant::Recovered),
            "1" | "4" => Some(Variant::NeedsReset),
            "2" => Some(Variant::NeedsReboot),
            "3" => Some(Variant::DrainPeers),
            "5" => Some(Variant::RecoverDomain),
            _ => None,
        },
        _ => None,
    }
}

fn severity(word: &str) -> Option<Variant> {
    match word {
        "Fatal" => Some(Variant::Fatal),
        "Nonfatal" | "Non-fatal" | "Non-Fatal" => Some(Variant::NonFatal),
        _ => None,
    }
}

fn driver_failure(text: &str, message: &str) -> Option<Record> {
    if message.starts_with(API_MISMATCH) {
        return Some(Record::new(Kind::ApiMismatch, None, message));
    }
    if let Some(rest) = message.strip_prefix(PROBE_FAILED) {
        let (pci, rest) = address(rest)?;
        let lost = rest.contains("fallen off the bus");
        return lost.then(|| Record::new(Kind::OffBus, Some(pci), message));
    }
    let named = text
        .strip_prefix("GPU at ")
        .or_else(|| text.strip_prefix("GPU "));
    let (pci, rest) = match named.and_then(address) {
        Some((pci, rest)) => (Some(pci), rest.trim_start_matches([':', ' '])),
        None => (None, text),
    };
    if rest.starts_with("RmInitAdapter failed") {
        return Some(Record::new(Kind::InitFailed, pci, message));
    }
    let rest = rest.strip_prefix("GPU ").unwrap_or(rest);
    rest.starts_with("has fallen off the bus")
        .then(|| Record::new(Kind::OffBus, pci, message))
}

fn sxid(message: &str) -> Option<Record> {
    let (_, rest) = leading_digits(message.strip_prefix("nvidia-nvswitch")?);
    let (pci, code, body) = address_and_code(rest.strip_prefix(": SXid (")?)?;
    // These lines add registers to the record before them.
    if body.starts_with("Severity ") || body.starts_with("Data {") {
        return None;
    }
    let variant = body.split(',').next().and_then(severity);
    Some(Record {
        topic: Topic {
            kind: Kind::Sxid,
            code: Some(code),
            variant,
        },
        ..Record::new(Kind::Sxid, Some(pci), message)
    })
}

fn aer(message: &str) -> Option<Record> {
    let (on_port, rest) = match message.split_once(' ')? {
        ("pcieport", rest) => (true, rest),
        ("nvidia", rest) => (false, rest),
        _ => return None,
    };
    let (pci, rest) = address(rest)?;
    let rest = rest.strip_prefix(": ")?;
    let rest = rest.strip_prefix("AER: ").unwrap_or(rest);
    let severity = match rest.strip_prefix("PCIe Bus Error: severity=") {
        Some(severity) => severity,
        // Where firmware reports first, only this line tells that an error was not corrected.
        None => rest
            .starts_with("aer_uncor_severity: ")
            .then_some("Uncorrected")?,
    };
    let variant = match severity.split(',').next()? {
        "Corrected" | "Correctable" => Variant::Corrected,
        word if word.ends_with("(Fatal)") => Variant::Fatal,
        _ => Variant::NonFatal,
    };
    Some(Record {
        topic: Topic {
            kind: Kind::Aer,
            code: None,
            variant: Some(variant),
        },
        on_port,
        ..Record::new(Kind::Aer, Some(pci), message)
    })
}
