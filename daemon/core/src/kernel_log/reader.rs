//! Puts the lines of a log together into records.

use super::{
    LINE_LIMIT, Record, Settings, firmware,
    journal::Entry,
    line::{self, Line},
    record,
    switch_groups::SwitchGroups,
};

/// dmesg and journalctl indent the later lines of a message by the width of the first one's
/// prefix, which is never less than this. The indent of a pasted block is.
const CONTINUATION_INDENT: usize = 12;

/// A record, and where a log shows it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Logged {
    pub record: Record,
    pub line: u64,
    /// As the log writes it; empty if it does not.
    pub time: String,
    /// Empty if the log names none.
    pub host: String,
    /// More than 1 where syslog says "message repeated".
    pub count: u64,
}

/// A message that may be of interest, and may have more lines to come.
#[derive(Debug, Default)]
struct Held {
    message: String,
    /// The record of several messages that this one completes.
    completes: Option<Record>,
    line: u64,
    time: String,
    host: String,
    count: u64,
    /// How many labels stood before it, if it had no other prefix.
    bare_labels: Option<usize>,
}

#[derive(Debug, Default)]
pub struct Reader {
    settings: Settings,
    firmware: firmware::Events,
    switches: SwitchGroups,
    held: Held,
    /// The journal entry whose fields are being read, and the indent of its first line.
    entry: Option<(Entry, usize)>,
    /// Whether the last line with a prefix is part of `held`.
    holds_last: bool,
    /// The indent of the last line, if it had a prefix.
    indent: Option<usize>,
    passed_over: u64,
}

impl Reader {
    /// From now on it also knows the site's own messages in `settings`.
    pub fn configure(&mut self, settings: &Settings) {
        self.settings.clone_from(settings);
    }

    /// Takes the next line, and returns the record that ended before it.
    pub fn push(&mut self, number: u64, text: &str) -> Option<Logged> {
        let mut coloured = line::without_colour(text);
        // Text copied from a web page has no-break spaces.
        if !coloured.is_ascii() {
            coloured = coloured.replace('\u{a0}', " ").into();
        }
        let indent = coloured.bytes().take_while(|&byte| byte == b' ').count();
        let is_stray = |c: char| {
            c.is_whitespace() || c.is_control() || matches!(c, '>' | '\u{feff}' | '\u{fffd}')
        };
        let text = coloured.trim_start_matches(is_stray).trim_end();
        if text.is_empty() {
            return None;
        }
        if let Some((entry, first)) = &mut self.entry {
            let indented = indent >= *first + CONTINUATION_INDENT;
            let goes_on = indented || entry.is_within_name() || Entry::begin(text).is_none();
            if goes_on && entry.take(number, text, indented) {
                return None;
            }
        }
        // An entry leaves no message held, so at most one of the two gives a record.
        let ended = self.end_entry();
        ended.or(self.read_line(number, text, indent))
    }

    /// Returns the record that the last line ended, without waiting for more of it.
    pub fn finish(&mut self) -> Option<Logged> {
        self.end_entry().or_else(|| self.end_message())
    }

    fn read_line(&mut self, number: u64, text: &str, indent: usize) -> Option<Logged> {
        if self
            .indent
            .is_some_and(|first| indent >= first + CONTINUATION_INDENT)
        {
            if !self.holds_last || text.contains("Xid (") {
                self.pass_over(text);
            }
            if self.holds_last {
                self.append(text);
            }
            return None;
        }

        if text.starts_with("{\"") && text.ends_with('}') {
            self.indent = None;
            return match Entry::from_json(number, text) {
                Some(entry) => self.take(number, entry.as_line(), entry.text()),
                None => self.take(number, Line::default(), text),
            };
        }
        if let Some(entry) = Entry::begin(text) {
            (self.entry, self.indent) = (Some((entry, indent)), None);
            return self.end_message();
        }
        let line = self.rest_of_held(text).unwrap_or_else(|| Line::parse(text));
        self.indent = line.prefixed.then_some(indent);
        self.take(number, line, text)
    }

    /// The rest of a message that had no prefix has none either, whatever it looks like.
    fn rest_of_held<'a>(&self, text: &'a str) -> Option<Line<'a>> {
        let labels = self.held.bare_labels.filter(|_| self.holds_last)?;
        let mut line = Line::behind_labels(text, labels)?;
        // Text that starts with a space makes grep's label look like a host.
        if self.held.host.is_empty() {
            line.host = "";
        }
        let next = Line::parse(text).message.or(line.message)?;
        record::goes_on(&self.held.message, next).then_some(line)
    }

    fn end_entry(&mut self) -> Option<Logged> {
        let (entry, _) = self.entry.take()?;
        let earlier = self.take(entry.line, entry.as_line(), entry.text());
        self.holds_last = false;
        earlier.or_else(|| self.end_message())
    }

    fn take(&mut self, number: u64, line: Line<'_>, text: &str) -> Option<Logged> {
        self.holds_last = false;
        let Some(message) = line.message else {
            self.pass_over(text);
            return None;
        };
        let (count, message) = repeats(message).unwrap_or((1, message));
        if line.host == self.held.host && record::goes_on(&self.held.message, message) {
            self.append(message);
            self.holds_last = true;
            return None;
        }
        let ended = self.end_message();
        let field = firmware::field(message);
        let is_site_message = || record::by_text(message, self.settings.patterns()).is_some();
        let completes = (field.and_then(|field| self.firmware.take(line.host, field)))
            // Of the host, the site knows best.
            .filter(|record| !(record.topic.is_about_host() && is_site_message()));
        if record::is_candidate(message) || completes.is_some() || is_site_message() {
            self.hold(number, line, message, count);
            self.held.completes = completes;
        } else {
            self.pass_over(text);
        }
        ended
    }

    fn end_message(&mut self) -> Option<Logged> {
        if self.held.message.is_empty() {
            return None;
        }
        let completed = self.held.completes.take();
        let record = completed.or_else(|| record::recognise(&self.held.message, &self.settings));
        self.passed_over +=
            u64::from(record.is_none() && self.held.message.starts_with("NVRM: Xid ("));
        if record.is_some() || !record::is_open_sentence(&self.held.message) {
            self.held.message.clear();
        }
        let (host, time) = (&self.held.host, &self.held.time);
        Some(Logged {
            record: record.filter(|record| !self.switches.absorbs(host, time, record))?,
            line: self.held.line,
            time: std::mem::take(&mut self.held.time),
            host: std::mem::take(&mut self.held.host),
            count: self.held.count,
        })
    }

    /// How many lines held the driver's words, but not as a record of the kernel's in a known form.
    pub fn passed_over(&self) -> u64 {
        self.passed_over
    }

    fn pass_over(&mut self, text: &str) {
        self.passed_over += u64::from(record::mentions_error(text));
    }

    fn hold(&mut self, number: u64, line: Line<'_>, message: &str, count: u64) {
        let held = &mut self.held;
        held.message.clear();
        held.message.push_str(&line::unescape(message));
        held.time = match line.time.len().checked_sub(6).filter(|_| line.raw_time) {
            Some(point @ 1..) => [&line.time[..point], ".", &line.time[point..]].concat(),
            _ if line.raw_time => format!("0.{:0>6}", line.time),
            _ => line.time.to_owned(),
        };
        line.host.clone_into(&mut held.host);
        held.line = number;
        held.count = count;
        held.bare_labels = Some(line.bare_labels).filter(|&count| count > 0 || !line.prefixed);
        self.holds_last = true;
    }

    fn append(&mut self, text: &str) {
        let message = &mut self.held.message;
        if !message.is_empty() && message.len() + text.len() < LINE_LIMIT {
            message.push('\n');
            message.push_str(&line::unescape(text));
        }
    }
}

/// Reads rsyslog's `message repeated 3 times: [ MESSAGE]`.
fn repeats(message: &str) -> Option<(u64, &str)> {
    let (count, rest) = message
        .strip_prefix("message repeated ")?
        .split_once(" times: [")?;
    let inner = Line::parse(rest.strip_suffix(']')?.trim());
    Some((count.parse::<u32>().ok()?.into(), inner.message?))
}
