//! Marks a Slurm job that the hardware broke.

use anyhow::{Context as _, Result};
use gpunode_core::{ledger::Trace, scheduler::Kind};
use tracing::warn;

use super::commands::Commands;
use crate::Context;

pub(crate) fn comment_on_job(context: &Context, kind: Kind, trace: &Trace) {
    let commands = Commands { context };
    // It goes into a command line, and a hook's caller may have chosen it.
    if kind != Kind::Slurm || trace.job.parse::<u64>().is_err() {
        return;
    }
    let job = &trace.job;
    let comment = trace.comment(&commands.node().unwrap_or_default());
    let commented = append_in_controller(commands, job, &comment)
        .or_else(|_| set_in_accounting(commands, job, &comment));
    if let Err(error) = commented {
        warn!("cannot comment on job {job}: {error:#}");
    }
}

/// Slurm 22.05 takes `AdminComment+=` for plain text, so the old comment is read first.
fn append_in_controller(commands: Commands<'_>, job: &str, comment: &str) -> Result<()> {
    let fields = "--Format=JobID:|,JobArrayID:|,admin_comment:";
    let listed = commands.run("squeue", &["--noheader", fields, "--jobs", job])?;
    // One task of an array shares its number with the whole array, so it goes by `7_3`.
    let row = |line| {
        str::strip_prefix(line, job)?
            .strip_prefix('|')?
            .split_once('|')
    };
    let (task, old) = listed.lines().find_map(row).context("it has ended")?;
    let old = old.trim().trim_start_matches("(null)");
    let comment = format!("AdminComment={}", format!("{old} {comment}").trim());
    let arguments = ["update", &format!("JobId={task}"), &comment];
    commands.run("scontrol", &arguments).map(drop)
}

fn set_in_accounting(commands: Commands<'_>, job: &str, comment: &str) -> Result<()> {
    let (job, comment) = (format!("JobId={job}"), format!("AdminComment={comment}"));
    let arguments = [
        "--immediate",
        "modify",
        "job",
        "where",
        &job,
        "set",
        &comment,
    ];
    commands.run("sacctmgr", &arguments).map(drop)
}
