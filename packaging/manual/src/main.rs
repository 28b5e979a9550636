//! Writes the man pages and shell completions, from the programs' own argument parsers and from
//! the commented config file.

mod config_page;

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};
use clap::{Command, Parser};
use clap_complete::Shell;
use clap_mangen::{
    Man,
    roff::{Roff, bold, roman},
};

const SOURCE: &str = concat!("gpunode ", env!("CARGO_PKG_VERSION"));
const MANUAL: &str = "gpunode manual";
/// A hyphen that breaks `--gpu` or `observe-only` cannot be told from the name's own.
const NO_HYPHENATION: &str = ".nr HY 0\n";
const MAIN_PAGES: [(&str, &str); 3] = [
    ("gpunodectl", "1"),
    ("gpunoded", "8"),
    ("gpunode.toml", "5"),
];

/// Writes the man pages and shell completions of gpunode
#[derive(Parser)]
struct Arguments {
    /// The commented config file
    config: PathBuf,
    /// The folder to write to
    folder: PathBuf,
}

fn main() -> Result<()> {
    let Arguments { config, folder } = Arguments::parse();
    for (mut program, section, more) in [
        (
            gpunodectl::command_line(),
            "1",
            include_str!("gpunodectl.roff"),
        ),
        (gpunoded::command_line(), "8", include_str!("gpunoded.roff")),
    ] {
        let name = program.get_name().to_owned();
        let mut for_pages = program.clone().disable_help_subcommand(true);
        for_pages.build();
        write_pages(&for_pages, section, more, &folder)?;
        for shell in [Shell::Bash, Shell::Zsh, Shell::Fish] {
            clap_complete::generate_to(shell, &mut program, &name, &folder)?;
        }
    }
    let config =
        fs::read_to_string(&config).with_context(|| format!("cannot read {}", config.display()))?;
    let page =
        NO_HYPHENATION.to_owned() + &config_page::render(&config) + &see_also("gpunode.toml");
    Ok(fs::write(folder.join("gpunode.toml.5"), page)?)
}

/// A page for `command` that ends with the sections in `more`, and one for each subcommand.
fn write_pages(command: &Command, section: &str, more: &str, folder: &Path) -> Result<()> {
    let name = command.get_display_name().unwrap_or(command.get_name());
    let man = Man::new(command.clone())
        .title(name.to_uppercase())
        .section(section)
        .source(SOURCE)
        .manual(MANUAL);
    let mut page = Vec::from(NO_HYPHENATION);
    man.render(&mut page)?;
    page.extend(more.bytes().chain(see_also(name).bytes()));
    fs::write(folder.join(man.get_filename()), page)?;
    command
        .get_subcommands()
        .filter(|subcommand| !subcommand.is_hide_set())
        .try_for_each(|subcommand| write_pages(subcommand, section, "", folder))
}

fn see_also(this_page: &str) -> String {
    let mut line = Vec::new();
    for (name, section) in MAIN_PAGES.iter().filter(|(name, _)| *name != this_page) {
        line.extend([bold(*name), roman(format!("({section}), "))]);
    }
    line.push(roman("/usr/share/doc/gpunode/"));
    Roff::new().control("SH", ["SEE ALSO"]).text(line).to_roff()
}
