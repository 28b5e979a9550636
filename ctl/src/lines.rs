//! The lines of what many nodes have printed.

use std::io::{self, Read};

/// Many times the report of a burn-in on 8 GPUs.
const LIMIT: usize = 64 << 20;
const CHUNK: usize = 64 << 10;

/// Hands over each line without its end.
pub(crate) fn read(
    mut source: impl Read,
    mut take: impl FnMut(&str) -> io::Result<()>,
) -> io::Result<()> {
    // Joined files keep their byte order marks.
    let mut take = |line: &str| {
        take(
            line.trim_start_matches('\u{feff}')
                .trim_end_matches(['\n', '\r']),
        )
    };
    let mut decoder = encoding_rs::UTF_8.new_decoder();
    let mut bytes = vec![0; CHUNK];
    // A stray byte becomes a replacement character of three.
    let mut decoded = String::with_capacity(3 * CHUNK + 16);
    let mut partial = String::new();
    loop {
        let length = source.read(&mut bytes)?;
        decoded.clear();
        let _ = decoder.decode_to_string(&bytes[..length], &mut decoded, length == 0);
        for part in decoded.split_inclusive('\n') {
            partial.push_str(part);
            if partial.ends_with('\n') {
                take(&partial)?;
                partial.clear();
            }
        }
        within_limit(&partial)?;
        if length == 0 {
            return take(&partial);
        }
    }
}

pub(crate) fn within_limit(text: &str) -> io::Result<()> {
    if text.len() > LIMIT {
        let message = format!(
            "a line or a report is over the limit of {} MiB",
            LIMIT >> 20
        );
        return Err(io::Error::other(message));
    }
    Ok(())
}

/// Parts ` 12: text` or `gn001: text`. An unlabelled line has the empty label.
pub(crate) fn split_label(line: &str) -> (&str, &str) {
    let start = line.trim_start_matches(' ');
    let rest = start.trim_start_matches(|c: char| c.is_alphanumeric() || "-_.@/".contains(c));
    match (&start[..start.len() - rest.len()], rest.strip_prefix(':')) {
        ("", _) | (_, None) => ("", line),
        (label, Some(text)) => (label, text.strip_prefix(' ').unwrap_or(text)),
    }
}
