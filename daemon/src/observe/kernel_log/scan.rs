//! Finds the records in a saved log of any size.

use std::io::{self, Read};

use gpunode_core::kernel_log::{Logged, SavedLog, Settings, is_binary, is_misread_as_utf16};

use super::lines::{CHUNK, Line, Lines};

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Scanned {
    /// Those that are not blank.
    pub lines: u64,
    /// Lines skipped for their length.
    pub overlong: u64,
    /// Lines that mention a GPU error, but are not the kernel's or are in an unknown form.
    pub passed_over: u64,
    /// Lines of compressed data, or in another encoding than the log began in.
    pub binary: u64,
    /// Lines in which a tool says that it could not give the log.
    pub complaints: u64,
}

impl Scanned {
    pub fn skipped(self) -> u64 {
        self.overlong + self.passed_over + self.binary + self.complaints
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ScanError {
    #[error(transparent)]
    Read(io::Error),
    #[error(transparent)]
    Deliver(io::Error),
    #[error(
        "this is compressed, binary or in several encodings; pipe each file into `gpunodectl scan -` \
         through xzcat, zstdcat, `journalctl -k --file` or whatever reads it"
    )]
    NotText,
}

/// Hands each record to `deliver` in order, and stops at its first error. What came before an
/// error of `input` is still handed over.
pub fn scan(
    mut input: impl Read,
    settings: &Settings,
    mut deliver: impl FnMut(Logged) -> io::Result<()>,
) -> Result<Scanned, ScanError> {
    let mut chunk = vec![0; CHUNK];
    let mut lines = Lines::new();
    let mut log = SavedLog::new(settings);
    let mut scanned = Scanned::default();
    let mut found = Vec::new();
    let mut found_any = false;
    loop {
        let read = match input.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            read => read,
        };
        let length = *read.as_ref().unwrap_or(&0);
        lines.feed(&chunk[..length], |line| match line {
            Line::Text {
                number,
                text,
                is_utf16,
            } => {
                scanned.lines += u64::from(!text.trim_start().is_empty());
                scanned.binary +=
                    u64::from(is_binary(text) || (is_utf16 && is_misread_as_utf16(text)));
                log.push(number, text, &mut found);
            }
            Line::Overlong => {
                scanned.lines += 1;
                scanned.overlong += 1;
            }
        });
        if length == 0 {
            log.finish(&mut found);
        }
        found_any |= !found.is_empty();
        found
            .drain(..)
            .try_for_each(&mut deliver)
            .map_err(ScanError::Deliver)?;
        if read.map_err(ScanError::Read)? == 0 {
            break;
        }
    }
    if scanned.binary * 5 > scanned.lines && !found_any {
        return Err(ScanError::NotText);
    }
    Ok(Scanned {
        passed_over: log.passed_over(),
        complaints: log.complaints(),
        ..scanned
    })
}
