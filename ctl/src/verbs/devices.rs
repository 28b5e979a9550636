//! `devices`.

use std::path::PathBuf;

use anyhow::Result;
use gpunode_core::text::{counted, one_line};
use gpunoded::observe::survey::devices::{self, Repairs};

use crate::{Exit, Session};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Print what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Read DIR/proc and DIR/sys, write DIR/dev, and load no module
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

/// Reads no config, so that a mistake there cannot leave a node without its devices at boot.
pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let repairs = devices::repair(
        &*session.platform,
        arguments.root.as_deref(),
        arguments.dry_run,
    )
    .map_err(|error| Exit::Usage.because(error.to_string()))?;
    session.show(&repairs, || text(&repairs, arguments.dry_run))?;
    match (repairs.problems.first(), repairs.problems.len()) {
        (None, _) => Ok(Exit::Done),
        (Some(problem), 1) => Err(Exit::Failed.because(problem)),
        (Some(problem), count) => Err(Exit::Failed.because(format!(
            "{problem}; {} in all, which --json lists",
            counted(count, "problem")
        ))),
    }
}

fn text(repairs: &Repairs, dry_run: bool) -> String {
    let mood = if dry_run { "would " } else { "" };
    let changes = repairs
        .changes
        .iter()
        .map(|change| format!("{mood}{change}"));
    let (nodes, made) = (
        counted(repairs.nodes, "device node"),
        counted(repairs.changes.len(), "change"),
    );
    let summary = match (
        dry_run,
        repairs.changes.is_empty() && repairs.problems.is_empty(),
    ) {
        (_, true) => format!("{nodes}, nothing to change"),
        (true, false) => format!("{nodes}, {made} to make"),
        (false, false) => format!("{nodes}, {made} made"),
    };
    let lines = changes.chain(repairs.notes.clone()).chain([summary]);
    lines.map(|line| one_line(&line) + "\n").collect()
}
