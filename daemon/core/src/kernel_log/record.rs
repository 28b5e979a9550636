//! The kernel messages that concern GPUs, network adapters and the host.
//!
//! A user chooses a process's name: up to 15 bytes of anything, line ends included. So each
//! message is known by its start, no message that starts with a process counts, and flags are read
//! only from text that lies beyond the longest possible name.

use super::{
    Kind, Settings, Topic, catalogue,
    fields::{NAME_LENGTH, address, starts_with_process},
    pattern::Pattern,
    topic::Variant,
};
use crate::{pci::PciAddress, text::leading_digits};

const DRIVER: &str = "NVRM: ";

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
    pub(super) fn new(topic: Topic, pci: Option<PciAddress>, text: &str) -> Self {
        Self {
            topic,
            pci,
            on_port: false,
            pid: None,
            program: None,
            text: text.to_owned(),
        }
    }

    /// The address of the switch, port or adapter that spoke, if it was not a GPU.
    pub(super) fn relay(&self) -> Option<PciAddress> {
        self.pci
            .filter(|_| self.on_port || self.topic.kind == Kind::Sxid || self.topic.is_about_host())
    }
}

/// A cheap test that every message in the catalogue passes.
pub(super) fn is_candidate(message: &str) -> bool {
    [
        DRIVER,
        "nvidia",
        "pcieport ",
        "mlx5_core ",
        "mce: ",
        "[Hardware Error]: U",
        "Memory failure: ",
        "nvme nvme",
    ]
    .iter()
    .any(|start| message.starts_with(start))
}

/// Whether `text` holds the words of one of the driver's errors, wherever in it.
pub(super) fn mentions_error(text: &str) -> bool {
    let is_mentioned = |(_, pattern): (Kind, &Pattern)| text.contains(pattern.longest_words());
    text.contains("Xid (") || (text.contains(DRIVER) && catalogue::patterns().any(is_mentioned))
}

/// No pattern of the site's can hide a GPU's error. Of the host, the site knows best.
pub(super) fn recognise(message: &str, settings: &Settings) -> Option<Record> {
    built_in(message).or_else(|| {
        by_text(
            message,
            settings.patterns().chain(catalogue::host_patterns()),
        )
    })
}

pub(super) fn built_in(message: &str) -> Option<Record> {
    let numbered = match message.strip_prefix(DRIVER) {
        Some(rest) => xid(rest, message),
        None => sxid(message).or_else(|| aer(message)),
    };
    numbered.or_else(|| by_text(message, catalogue::patterns()))
}

pub(super) fn by_text<'a>(
    message: &str,
    mut patterns: impl Iterator<Item = (Kind, &'a Pattern)>,
) -> Option<Record> {
    let (kind, fit) = patterns.find_map(|(kind, pattern)| Some((kind, pattern.fit(message)?)))?;
    let topic = Topic::new(kind, None, None);
    (!starts_with_process(message)).then(|| Record::new(topic, fit.pci, message))
}

/// Whether `message` stops short, so that `next`, though it has a prefix of its own, goes on with it.
pub(super) fn goes_on(message: &str, next: &str) -> bool {
    let broken = (is_open_sentence(message) && next.trim_start().starts_with(DRIVER))
        || is_cut_in_name(message);
    broken && catalogue::sentence_end(next).is_none() && built_in(next).is_none()
}

/// Whether `message` is the start of one of the driver's sentences of several lines.
pub(super) fn is_open_sentence(message: &str) -> bool {
    catalogue::sentence_end(message).is_some_and(|end| !message.ends_with(end))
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
    let topic = Topic {
        caused_by: named_cause(body),
        ..Topic::new(Kind::Xid, Some(code), xid_variant(code, body))
    };
    Some(Record {
        pid,
        program: program.map(str::to_owned),
        ..Record::new(topic, Some(pci), message)
    })
}

fn named_cause(body: &str) -> Option<u32> {
    let (rest, code) = body.rsplit_once(' ')?;
    let is_named = rest.ends_with("caused by previous Xid");
    is_named.then(|| leading_digits(code).0.parse().ok())?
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

/// Whether it is one of the lines that follow an NVSwitch's error.
pub(super) fn is_switch_detail(message: &str) -> bool {
    split_sxid(message)
        .is_some_and(|(.., body)| body.starts_with("Severity ") || body.starts_with("Data {"))
}

fn split_sxid(message: &str) -> Option<(PciAddress, u32, &str)> {
    let (_, rest) = leading_digits(message.strip_prefix("nvidia-nvswitch")?);
    address_and_code(rest.strip_prefix(": SXid (")?)
}

fn sxid(message: &str) -> Option<Record> {
    let (pci, code, body) = split_sxid(message)?;
    // The values of NVSWITCH_ERROR_SEVERITY_TYPE in the open driver.
    let variant = match body.strip_prefix("Severity ").map(leading_digits) {
        Some(("0", _)) => Some(Variant::NonFatal),
        Some(("1", _)) => Some(Variant::Fatal),
        _ => body.split(',').next().and_then(severity),
    };
    let topic = Topic::new(Kind::Sxid, Some(code), variant);
    Some(Record::new(topic, Some(pci), message))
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
    let topic = Topic::new(Kind::Aer, None, Some(variant));
    Some(Record {
        on_port,
        ..Record::new(topic, Some(pci), message)
    })
}
