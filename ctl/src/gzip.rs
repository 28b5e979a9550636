//! Files that people hand us, which log rotation may have compressed.

use std::io::{self, Cursor, Read};

use flate2::read::MultiGzDecoder;

const MAGIC: [u8; 2] = [0x1f, 0x8b];

/// What `source` holds. Its content decides, since a pipe has no name.
pub(crate) fn unpacked<'a>(mut source: impl Read + 'a) -> io::Result<Box<dyn Read + 'a>> {
    let mut start = Vec::new();
    (source.by_ref().take(MAGIC.len() as u64)).read_to_end(&mut start)?;
    let is_gzip = start == MAGIC;
    let whole = Cursor::new(start).chain(source);
    Ok(match is_gzip {
        true => Box::new(Explained(MultiGzDecoder::new(whole))),
        false => Box::new(whole),
    })
}

/// flate2's errors do not all say what they are about.
struct Explained<R>(R);

impl<R: Read> Read for Explained<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer).map_err(|error| {
            let cause = "the gzip data is cut short, damaged or followed by something else";
            io::Error::new(error.kind(), format!("{cause} ({error})"))
        })
    }
}
