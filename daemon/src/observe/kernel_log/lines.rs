//! Turns bytes into lines of bounded length.

use gpunode_core::kernel_log::LINE_LIMIT;

/// How much to read at a time. /dev/kmsg refuses a buffer that is smaller than its next record.
pub(super) const CHUNK: usize = 64 * 1024;

pub(super) struct Lines {
    decoder: encoding_rs::Decoder,
    text: String,
    /// The start of a line whose end has not come yet.
    partial: String,
    skipping: bool,
    ended: u64,
}

pub(super) enum Line<'a> {
    Text {
        number: u64,
        text: &'a str,
        is_utf16: bool,
    },
    Overlong,
}

impl Lines {
    pub(super) fn new() -> Self {
        Self {
            decoder: encoding_rs::UTF_8.new_decoder(),
            // A stray byte becomes a replacement character of three.
            text: String::with_capacity(3 * CHUNK + 16),
            partial: String::new(),
            skipping: false,
            ended: 0,
        }
    }

    /// Takes up to [`CHUNK`] bytes. An empty chunk ends the input, and with it the last line.
    pub(super) fn feed(&mut self, chunk: &[u8], mut take: impl FnMut(Line<'_>)) {
        self.text.clear();
        // `text` has room for the worst case, so all of the chunk is used.
        let _ = self
            .decoder
            .decode_to_string(chunk, &mut self.text, chunk.is_empty());
        if chunk.is_empty() {
            self.text.push('\n');
        }
        let mut rest = self.text.as_str();
        while !rest.is_empty() {
            let end = memchr::memchr2(b'\n', b'\r', rest.as_bytes());
            // A crash, or rotation by truncation, leaves runs of zero bytes before a line.
            let piece = rest[..end.unwrap_or(rest.len())].trim_start_matches('\0');
            if !self.skipping && self.partial.len() + piece.len() > LINE_LIMIT {
                self.skipping = true;
                take(Line::Overlong);
            }
            if !self.skipping && (end.is_none() || !self.partial.is_empty()) {
                self.partial.push_str(piece);
            }
            let Some(end) = end else { break };
            let text = if self.partial.is_empty() {
                piece
            } else {
                &self.partial
            };
            if !self.skipping && !text.is_empty() {
                take(Line::Text {
                    number: self.ended + 1,
                    text,
                    is_utf16: self.decoder.encoding() != encoding_rs::UTF_8,
                });
            }
            self.partial.clear();
            self.skipping = false;
            self.ended += u64::from(rest.as_bytes()[end] == b'\n');
            rest = &rest[end + 1..];
        }
    }
}
