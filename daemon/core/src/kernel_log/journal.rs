//! The entries of `journalctl -o verbose`, `-o export` and `-o json`, whose fields come in any order,
//! and those of `dmesg --json`.

use serde_json::Value;

use super::{
    LINE_LIMIT,
    fields::NAME_LENGTH,
    line::{Line, is_kernel_priority},
    record,
};

#[derive(Debug, Default)]
pub(super) struct Entry {
    /// The number of the line that holds its message.
    pub line: u64,
    time: String,
    host: String,
    message: Option<String>,
    /// A field says that someone other than the kernel wrote it.
    foreign: bool,
    /// `export` writes a value that holds a line end raw: after its name, a line end and its length.
    raw_field: Option<String>,
    /// Whether the last field is the message.
    in_message: bool,
}

impl Entry {
    /// The entry that `text` is the first line of.
    pub(super) fn begin(text: &str) -> Option<Self> {
        // A process's name can begin like a cursor, but is shorter, or a comma follows it.
        let time =
            if text.starts_with("__CURSOR=s=") && text.len() > NAME_LENGTH && !text.contains(',') {
                ""
            } else {
                let (time, cursor) = text.strip_suffix(']')?.split_once(" [s=")?;
                // A message may end in such words too, but has a tag or a bracketed time before them.
                let is_header =
                    cursor.contains(";i=") && !time.contains(": ") && !time.contains('[');
                is_header.then_some(time)?
            };
        Some(Self {
            time: time.to_owned(),
            ..Self::default()
        })
    }

    /// `None` too for the many entries that concern no GPU, which are not worth parsing.
    pub(super) fn from_json(number: u64, text: &str) -> Option<Self> {
        let mut entry = Self::default();
        for (name, value) in serde_json::from_str::<serde_json::Map<_, _>>(text).ok()? {
            let value = match value {
                Value::String(text) => text,
                Value::Number(time) if name == "time" => format!("{:.6}", time.as_f64()?),
                Value::Number(number) => number.to_string(),
                // A value with control characters is a list of bytes.
                bytes => {
                    let bytes: Vec<u8> = serde_json::from_value(bytes).unwrap_or_default();
                    String::from_utf8_lossy(&bytes).into_owned()
                }
            };
            entry.set(number, &name, &value);
        }
        entry.message.is_some().then_some(entry)
    }

    /// Takes the next line, unless it is no part of the entry. `verbose` indents a value's later lines.
    pub(super) fn take(&mut self, number: u64, text: &str, indented: bool) -> bool {
        let field = field(text).filter(|_| !indented && !self.is_within_name());
        match (field, self.raw_field.as_deref()) {
            (Some((name, Some(value))), _) => {
                self.raw_field = None;
                self.set(number, name, value);
            }
            (Some((name, None)), _) => {
                (self.raw_field, self.in_message) = (Some(name.to_owned()), false);
            }
            // The entry was cut short, and another log follows.
            (None, Some(_)) if !self.foreign && is_whole_record(text) => return false,
            (None, Some("MESSAGE")) if self.message.is_none() => {
                // The length ends in zero bytes.
                let value = text.rsplit_once('\0').map_or(text, |(_, value)| value);
                self.set(number, "MESSAGE", value);
            }
            (None, None) if !indented => return false,
            (None, _) => self.append(text),
        }
        true
    }

    /// Whether the next line may be the rest of a process's name, whatever it looks like.
    pub(super) fn is_within_name(&self) -> bool {
        let raw = self.in_message && self.raw_field.is_some();
        raw && self
            .message
            .as_deref()
            .is_some_and(record::ends_within_name)
    }

    pub(super) fn text(&self) -> &str {
        self.message.as_deref().unwrap_or_default()
    }

    pub(super) fn as_line(&self) -> Line<'_> {
        Line {
            time: &self.time,
            host: &self.host,
            message: self.message.as_deref().filter(|_| !self.foreign),
            prefixed: true,
            ..Line::default()
        }
    }

    fn set(&mut self, number: u64, name: &str, value: &str) {
        self.in_message = name == "MESSAGE" && self.message.is_none();
        match name {
            "MESSAGE" if self.in_message => {
                (self.line, self.message) = (number, Some(value.into()))
            }
            "_TRANSPORT" => self.foreign |= value != "kernel",
            // What user space writes to /dev/kmsg has the kernel's transport, but not its facility.
            "SYSLOG_FACILITY" => self.foreign |= value != "0",
            "_HOSTNAME" => value.clone_into(&mut self.host),
            "msg" => self.set(number, "MESSAGE", value.trim_end()),
            "time" => value.clone_into(&mut self.time),
            // `dmesg -x` gives a facility and a level in words, in place of the number.
            "fac" => self.foreign |= value != "kern",
            "pri" => self.foreign |= value.parse().is_ok_and(|pri| !is_kernel_priority(pri)),
            "__REALTIME_TIMESTAMP" => {
                let time = value.parse().ok().map(jiff::Timestamp::from_microsecond);
                self.time = time
                    .and_then(Result::ok)
                    .map(|time| time.to_string())
                    .unwrap_or_default();
            }
            _ => {}
        }
    }

    fn append(&mut self, text: &str) {
        if let Some(message) = self.message.as_mut().filter(|_| self.in_message)
            && message.len() + text.len() < LINE_LIMIT
        {
            message.push('\n');
            message.push_str(text);
        }
    }
}

fn is_whole_record(text: &str) -> bool {
    let line = Line::parse(text);
    line.prefixed && line.message.and_then(record::built_in).is_some()
}

/// `NAME=value`, or the bare `NAME` before a raw value.
fn field(text: &str) -> Option<(&str, Option<&str>)> {
    let in_name = |byte: &u8| matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_');
    match text.split_at(text.bytes().take_while(in_name).count()) {
        ("", _) => None,
        (name, "") => Some((name, None)),
        (name, rest) => Some((name, Some(rest.strip_prefix('=')?))),
    }
}
