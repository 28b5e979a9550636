//! Finds the records in a saved log of any size.

use std::io::{self, Read};

use gpunode_core::kernel_log::{Logged, Reader};

use super::lines::{CHUNK, Line, Lines};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Scanned {
    /// Those that are not empty.
    pub lines: u64,
    /// Lines skipped for their length.
    pub overlong: u64,
    /// Lines that mention a GPU error, but are not the kernel's or are in an unknown form.
    pub passed_over: u64,
}

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Read(io::Error),
    #[error(transparent)]
    Deliver(io::Error),
    #[error(
        "this is compressed or binary, not text; pipe it into `gpunodectl scan -` through zcat, \
         xzcat, `journalctl -k --file` or whatever reads it"
    )]
    NotText,
}

/// Hands each record to `deliver` in order, and stops at its first error.
pub fn scan(
    mut input: impl Read,
    mut deliver: impl FnMut(Logged) -> io::Result<()>,
) -> Result<Scanned, ScanError> {
    let mut chunk = vec![0; CHUNK];
    let mut lines = Lines::new();
    let mut reader = Reader::default();
    let mut scanned = Scanned::default();
    let mut found = Vec::new();
    let mut found_any = false;
    let mut starts_binary = None;
    loop {
        let length = match input.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => length.map_err(ScanError::Read)?,
        };
        lines.feed(&chunk[..length], |line| {
            scanned.lines += 1;
            match line {
                Line::Text { number, text } => found.extend(reader.push(number, text)),
                Line::Overlong => scanned.overlong += 1,
            }
        });
        starts_binary.get_or_insert_with(|| is_binary(lines.text()));
        if length == 0 {
            found.extend(reader.finish());
        }
        found_any |= !found.is_empty();
        found
            .drain(..)
            .try_for_each(&mut deliver)
            .map_err(ScanError::Deliver)?;
        if length == 0 {
            break;
        }
    }
    if starts_binary == Some(true) && !found_any {
        return Err(ScanError::NotText);
    }
    Ok(Scanned {
        passed_over: reader.passed_over(),
        ..scanned
    })
}

/// Whether more than a fifth of `text` is bytes that no log holds.
fn is_binary(text: &str) -> bool {
    let is_stray =
        |&c: &char| c == '\u{fffd}' || (c.is_control() && !c.is_whitespace() && c != '\x1b');
    text.chars().filter(is_stray).count() * 5 > text.chars().count()
}
