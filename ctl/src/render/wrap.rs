//! Fits text to the terminal.

use std::io;

use textwrap::{Options, WordSeparator, WordSplitter};

/// Text for a pipe or a file keeps one finding to a line.
pub(crate) fn for_stdout(text: String) -> String {
    match rustix::termios::tcgetwinsize(io::stdout()) {
        Ok(size) if size.ws_col > 0 => to_width(&text, size.ws_col.into()),
        _ => text,
    }
}

/// It breaks only at spaces, so that an id or a path can still be copied.
fn to_width(text: &str, width: usize) -> String {
    let wrap = |line: &str| {
        let indent = " ".repeat(hanging_indent(line, width));
        let options = Options::new(width)
            .subsequent_indent(&indent)
            .break_words(false)
            .word_separator(WordSeparator::AsciiSpace)
            .word_splitter(WordSplitter::NoHyphenation);
        textwrap::fill(line, options) + "\n"
    };
    text.lines().map(wrap).collect()
}

/// Under the last column of a table, or the text after a label, if that leaves room.
fn hanging_indent(line: &str, width: usize) -> usize {
    let margin = line.len() - line.trim_start().len();
    let gaps = line.trim_start().rmatch_indices("  ");
    let mut columns = gaps.map(|(at, gap)| line[..margin + at].chars().count() + gap.len());
    (columns.next().filter(|&column| column <= width * 2 / 3)).unwrap_or(margin + 2)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_line_goes_on_under_its_label_and_no_word_is_cut() {
        let text = "  a finding that is much too long\n    next:   run gpunodectl clear xid79-0000:3b:00\n\nA  B\n";
        let lines = [
            "  a finding that is much too",
            "    long",
            "    next:   run gpunodectl",
            "            clear",
            "            xid79-0000:3b:00",
            "",
            "A  B",
        ];
        assert_eq!(Vec::from_iter(to_width(text, 28).lines()), lines);
    }
}
