//! gpunode.toml(5): the commented config file, set as a man page.

use clap_mangen::roff::{Inline, Roff, bold, italic, roman};

use crate::{MANUAL, SOURCE};

#[derive(Debug, Clone, Copy)]
enum Line<'a> {
    Blank,
    /// A paragraph by itself, or the explanation of the settings that follow it.
    Prose(&'a str),
    Table(&'a str),
    Setting(&'a str),
}

impl<'a> Line<'a> {
    fn of(line: &'a str) -> Self {
        let text = line.trim_start_matches('#').trim();
        if text.is_empty() {
            Self::Blank
        } else if line.starts_with("##") {
            Self::Prose(text)
        } else if text.starts_with('[') {
            Self::Table(text)
        } else {
            Self::Setting(text)
        }
    }
}

pub(crate) fn render(config: &str) -> String {
    let mut page = Roff::new();
    page.control("TH", ["GPUNODE.TOML", "5", " ", SOURCE, MANUAL])
        .control("SH", ["NAME"])
        .text([roman("gpunode.toml - settings of gpunoded and gpunodectl")])
        .control("SH", ["SYNOPSIS"])
        .text([
            italic("/etc/gpunode/gpunode.toml"),
            Inline::LineBreak,
            italic("/etc/gpunode/conf.d/*.toml"),
        ])
        .control("SH", ["DESCRIPTION"]);

    let mut prose = Vec::new();
    let lines: Vec<Line> = config.lines().map(Line::of).chain([Line::Blank]).collect();
    for run in
        lines.chunk_by(|one, next| matches!((one, next), (Line::Setting(_), Line::Setting(_))))
    {
        match run[0] {
            Line::Prose(text) => {
                prose.push(text);
                continue;
            }
            Line::Blank if prose.is_empty() => continue,
            Line::Blank => page.control("PP", []),
            Line::Table(name) => page.control("SS", [name]),
            Line::Setting(_) => tag_with_settings(&mut page, run),
        };
        for text in prose.drain(..) {
            page.text(with_code_in_bold(text));
        }
    }
    page.render()
}

/// Starts an indented paragraph under one or more settings.
fn tag_with_settings<'a>(page: &'a mut Roff, settings: &[Line]) -> &'a mut Roff {
    for (index, line) in settings.iter().enumerate() {
        if let Line::Setting(text) = line {
            let request = if index == 0 { "TP" } else { "TQ" };
            page.control(request, []).text([bold(*text)]);
        }
    }
    page
}

fn with_code_in_bold(text: &str) -> Vec<Inline> {
    let parts = text.split('`').enumerate();
    parts
        .map(|(index, part)| {
            if index % 2 == 0 {
                roman(part)
            } else {
                bold(part)
            }
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn description(config: &str) -> String {
        let page = render(config);
        page.split_once(".SH DESCRIPTION\n").unwrap().1.to_owned()
    }

    #[test]
    fn an_explanation_goes_under_the_settings_that_follow_it() {
        let config =
            "## Intro.\n\n[node]\n## Two `limits`.\n#low = 1\n#high = 2\n#[jobs.boot]\n## Last.";
        let expected = [
            ".PP",
            "Intro.",
            ".SS [node]",
            ".TP",
            r"\fBlow = 1\fR",
            ".TQ",
            r"\fBhigh = 2\fR",
            r"Two \fBlimits\fR.",
            ".SS [jobs.boot]",
            ".PP",
            "Last.",
        ];
        assert_eq!(description(config).lines().collect::<Vec<_>>(), expected);
    }

    #[test]
    fn prose_is_never_read_as_a_request() {
        assert_eq!(
            description(r"## .prom files, \n"),
            ".PP\n\\&.prom files, \\\\n\n"
        );
    }
}
