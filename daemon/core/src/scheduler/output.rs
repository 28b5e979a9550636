//! Helps to read what the schedulers' commands print.

use crate::text::{one_line, shorten};

const REASON_LIMIT: usize = 400;

/// What follows `label` on the first line that starts with it. Free text comes later in each
/// format, so a line forged inside a reason or comment is never the first.
pub fn field<'a>(output: &'a str, label: &str) -> Option<&'a str> {
    let value = |line: &'a str| line.trim_start().strip_prefix(label);
    output.lines().find_map(value).map(str::trim)
}

/// A reason that anyone may have written, as one short line. `None` if it is blank.
pub fn plain_reason(reason: &str) -> Option<String> {
    Some(shorten(&one_line(reason), REASON_LIMIT)).filter(|reason| !reason.is_empty())
}
