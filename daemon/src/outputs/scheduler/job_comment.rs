//! Marks a Slurm job that the hardware broke.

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
    let (job, comment) = (
        &trace.job,
        trace.comment(&commands.node().unwrap_or_default()),
    );
    let running = [&format!("JobId={job}"), &format!("AdminComment+={comment}")];
    // Once the job has ended, only the accounting database takes a comment.
    let ended = [&format!("JobId={job}"), &format!("AdminComment={comment}")];
    let commented = (commands.run("scontrol", &["update", running[0], running[1]])).or_else(|_| {
        commands.run(
            "sacctmgr",
            &[
                "--immediate",
                "modify",
                "job",
                "where",
                ended[0],
                "set",
                ended[1],
            ],
        )
    });
    if let Err(error) = commented {
        warn!("cannot comment on job {job}: {error:#}");
    }
}
