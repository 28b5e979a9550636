//! What stands before a kernel message in /dev/kmsg, dmesg, the journal and syslog.

use std::borrow::Cow;

use super::{firmware, record};
use crate::text::leading_digits;

/// A record as /dev/kmsg gives it: `4,2210,8123400100,-;message`.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Kmsg<'a> {
    pub sequence: u64,
    /// Since boot.
    pub microseconds: u64,
    priority: u32,
    stamp: &'a str,
    message: &'a str,
}

impl<'a> Kmsg<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        fn number(text: &str) -> Option<(&str, &str)> {
            let (digits, rest) = leading_digits(text);
            Some((digits, rest.strip_prefix(',')?))
        }

        let (priority, rest) = number(line)?;
        let (sequence, rest) = number(rest)?;
        let (stamp, rest) = number(rest)?;
        Some(Self {
            sequence: sequence.parse().ok()?,
            microseconds: stamp.parse().ok()?,
            priority: priority.parse().ok()?,
            stamp,
            message: rest.split_once(';')?.1,
        })
    }
}

/// The kernel has facility 0, and gives another to whatever user space writes to its log.
pub(super) fn is_kernel_priority(priority: u32) -> bool {
    priority < 8
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Line<'a> {
    /// As the log writes it; empty if it has none.
    pub time: &'a str,
    /// Whether `time` is a bare count of microseconds.
    pub raw_time: bool,
    pub host: &'a str,
    /// `None` if the prefix says that someone other than the kernel wrote it.
    pub message: Option<&'a str>,
    pub prefixed: bool,
    /// How many labels stand before a message that has no prefix of its own.
    pub bare_labels: usize,
}

impl<'a> Line<'a> {
    pub(super) fn parse(text: &'a str) -> Self {
        let line = Self::unlabelled(text);
        if line.prefixed {
            return line;
        }
        Self::labelled(text).unwrap_or(line)
    }

    /// A line behind the `file:` or `12:` of grep, or the `host: ` of pdsh and clush.
    fn labelled(text: &'a str) -> Option<Self> {
        let mut rest = text;
        for count in 1..=2 {
            let (label, after) = rest.split_once(':')?;
            if label.contains(' ') || label == "NVRM" {
                return None;
            }
            rest = after.trim_start();
            let mut line = Self::unlabelled(rest);
            if line.prefixed {
                if line.host.is_empty() && after.starts_with(' ') {
                    line.host = label;
                }
                return Some(line);
            }
            if line.message.is_some_and(is_candidate) {
                return Self::behind_labels(text, count);
            }
        }
        None
    }

    /// All that follows `count` labels, as the message.
    pub(super) fn behind_labels(text: &'a str, count: usize) -> Option<Self> {
        let (mut host, mut rest) = ("", text);
        let mut from_kernel = true;
        for _ in 0..count {
            let (label, after) = rest.split_once(':')?;
            if host.is_empty() && (after.is_empty() || after.starts_with(' ')) {
                host = label;
            }
            // `sshd[7]` is a program's tag, and `gn[01-04]` a list of hosts.
            let pid = label.strip_suffix(']').and_then(|tag| tag.rsplit_once('['));
            from_kernel &= pid.is_none_or(|(_, pid)| !leading_digits(pid).1.is_empty());
            rest = after.trim_start();
        }
        Some(Self {
            host,
            message: from_kernel.then(|| without_field_name(rest)),
            prefixed: count > 0,
            bare_labels: count,
            ..Self::default()
        })
    }

    /// RFC 5424, after the priority: `1 TIME HOST APP PID ID [DATA] MESSAGE`.
    fn structured(text: &'a str, from_kernel: bool) -> Option<Self> {
        let mut fields = text.strip_prefix("1 ")?.splitn(6, ' ');
        let mut next = || {
            fields
                .next()
                .map(|field| if field == "-" { "" } else { field })
        };
        let (time, host, program, _pid, _id) = (next()?, next()?, next()?, next()?, next()?);
        let rest = next()?;
        let rest = rest
            .strip_prefix('-')
            .or_else(|| Some(rest.split_once("] ")?.1))?;
        let (inner_time, message) = strip_times(rest.trim_start_matches([' ', '\u{feff}']));
        Some(Self {
            time: if time.is_empty() { inner_time } else { time },
            host,
            message: (from_kernel && matches!(program, "kernel" | "")).then_some(message),
            prefixed: true,
            ..Self::default()
        })
    }

    fn unlabelled(text: &'a str) -> Self {
        if let Some(kmsg) = Kmsg::parse(text) {
            return Self {
                time: kmsg.stamp,
                raw_time: true,
                host: "",
                message: is_kernel_priority(kmsg.priority).then_some(kmsg.message),
                prefixed: true,
                bare_labels: 0,
            };
        }
        let (from_kernel, rest) = strip_priority(text).unwrap_or((true, text));
        if text.starts_with('<')
            && let Some(line) = Self::structured(rest, from_kernel)
        {
            return line;
        }
        let (time, rest) = strip_times(rest);
        let mut line = Self {
            time,
            message: Some(without_field_name(rest)),
            prefixed: rest.len() < text.len(),
            ..Self::default()
        };
        line.strip_tag(rest);
        line.message = line.message.filter(|_| from_kernel);
        line
    }

    /// Takes off `TIME HOST kernel: `. Only the first tag counts: a later one is a quotation.
    fn strip_tag(&mut self, text: &'a str) {
        let bytes = text.as_bytes();
        let Some(colon) = memchr::memchr_iter(b':', bytes)
            .find(|&at| matches!(bytes.get(at + 1), None | Some(b' ')))
        else {
            return;
        };
        let (head, tag) = last_word(&text[..colon]);
        let (time, host) = last_word(head);
        if tag == "kernel" {
            // Some syslog daemons write no host.
            let (time, host) = if host.contains(':') {
                (head, "")
            } else {
                (time, host)
            };
            let (inner_time, message) = strip_times(text[colon + 1..].trim_start());
            self.time = [self.time, time, inner_time]
                .into_iter()
                .find(|time| !time.is_empty())
                .unwrap_or_default();
            self.host = host;
            self.message = Some(message);
            self.prefixed = true;
        } else if !self.prefixed && clock_time(time).is_some() {
            self.message = None;
            self.prefixed = true;
        }
    }
}

/// Whether `text` can be told for a kernel message without any prefix.
fn is_candidate(text: &str) -> bool {
    record::is_candidate(text) || firmware::field(text).is_some()
}

/// For a line that grep has taken out of a journal entry.
fn without_field_name(text: &str) -> &str {
    let message = text.strip_prefix("MESSAGE=");
    message
        .filter(|message| is_candidate(message))
        .unwrap_or(text)
}

fn last_word(text: &str) -> (&str, &str) {
    match text.bytes().rposition(|byte| byte == b' ' || byte == b'\t') {
        Some(space) => (text[..space].trim_ascii_end(), &text[space + 1..]),
        None => ("", text),
    }
}

/// Takes off the `<4>` of `dmesg -r` or the `kern  :warn  : ` of `dmesg -x`, and says whether it
/// names the kernel.
fn strip_priority(text: &str) -> Option<(bool, &str)> {
    if let Some(rest) = text.strip_prefix('<') {
        let (digits, rest) = leading_digits(rest);
        let priority = digits.parse().ok()?;
        return Some((is_kernel_priority(priority), rest.strip_prefix('>')?));
    }
    let (facility, rest) = padded_word(text)?;
    let (level, rest) = padded_word(rest)?;
    let levels = [
        "emerg", "alert", "crit", "err", "warn", "notice", "info", "debug",
    ];
    levels
        .contains(&level)
        .then(|| (facility == "kern", rest.trim_start()))
}

fn padded_word(text: &str) -> Option<(&str, &str)> {
    let (word, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_alphanumeric).count());
    Some((word, rest.trim_ascii_start().strip_prefix(':')?))
}

/// Takes off an ISO or conman time and any bracketed times and caller ids, and returns the first.
fn strip_times(text: &str) -> (&str, &str) {
    let is_iso = matches!(
        text.as_bytes(),
        [b'0'..=b'9', _, _, _, b'-', _, _, b'-', _, _, b'T', ..]
    );
    let (mut time, mut rest) = match is_iso.then(|| text.split_once(' ')).flatten() {
        Some((time, rest)) => (time, rest.trim_ascii_start()),
        None => strip_console_time(text),
    };
    // A colon makes it part of the message, as in `[Hardware Error]:`.
    while let Some((inside, after)) = rest.strip_prefix('[').and_then(|open| open.split_once(']'))
        && !after.starts_with(':')
    {
        if time.is_empty() {
            time = inside.trim_ascii();
        }
        rest = after.trim_start();
    }
    (time, rest)
}

/// conman's `2026-06-01 10:00:00 `, and the prompt behind which the kernel writes to a console.
fn strip_console_time(text: &str) -> (&str, &str) {
    const SHAPE: &[u8] = b"0000-00-00 00:00:00 ";
    let fits =
        |(byte, shape): (u8, &u8)| byte == *shape || (*shape == b'0' && byte.is_ascii_digit());
    let stamped = text.split_at_checked(SHAPE.len());
    let (time, rest) = stamped
        .filter(|(time, _)| time.bytes().zip(SHAPE).all(fits))
        .unwrap_or(("", text));
    let prompted = rest
        .split_once(' ')
        .and_then(|(_host, rest)| rest.strip_prefix("login: "));
    let rest = prompted
        .filter(|rest| rest.starts_with('['))
        .unwrap_or(rest);
    (time.trim_end(), rest)
}

/// The text before the first `HH:MM:SS` in `time`, and that as seconds since midnight.
pub(super) fn clock_time(time: &str) -> Option<(&str, u32)> {
    let start = time.split_once(':')?.0.len().checked_sub(2)?;
    let field = |index: usize| {
        let at = start + 3 * index;
        time.get(at..at + 2)?.parse::<u32>().ok()
    };
    Some((
        time.get(..start)?,
        field(0)? * 3600 + field(1)? * 60 + field(2)?,
    ))
}

/// Removes the colour and erase codes of `dmesg --color`, `journalctl` and `grep --color`.
pub(super) fn without_colour(text: &str) -> Cow<'_, str> {
    if memchr::memchr(0x1b, text.as_bytes()).is_none() {
        return text.into();
    }
    let mut parts = text.split('\x1b');
    let first = parts.next();
    let rest = parts.map(|part| {
        let code = part.strip_prefix('[').and_then(|code| {
            code.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';' || c == ':')
                .strip_prefix(['m', 'K'])
        });
        code.unwrap_or(part)
    });
    first.into_iter().chain(rest).collect::<String>().into()
}

/// Undoes the `\x0a` of kmsg and dmesg, and the `#012` of rsyslog.
pub(super) fn unescape(text: &str) -> Cow<'_, str> {
    if memchr::memchr2(b'\\', b'#', text.as_bytes()).is_none() {
        return text.into();
    }
    let byte = |digits: &[u8], radix| u8::from_str_radix(str::from_utf8(digits).ok()?, radix).ok();
    let mut bytes = Vec::with_capacity(text.len());
    let mut rest = text.as_bytes();
    while let [first, tail @ ..] = rest {
        let escaped = match rest {
            [b'\\', b'x', high, low, ..] => byte(&[*high, *low], 16),
            [b'#', b'0', high @ b'0'..=b'3', low, ..] => byte(&[*high, *low], 8),
            [b'#', b'1', b'7', b'7', ..] => Some(0x7f),
            _ => None,
        };
        bytes.push(escaped.unwrap_or(*first));
        rest = if escaped.is_some() { &rest[4..] } else { tail };
    }
    String::from_utf8_lossy(&bytes).into_owned().into()
}
