//! `hook`.

use anyhow::Result;
use gpunode_core::scheduler::Hook;

use crate::{Exit, Session};

#[derive(clap::Args)]
#[command(
    after_help = "Each hook has its caller's exit codes and output format. A link to this program that is called gpunode-hook-KIND runs the hook with no arguments."
)]
pub(crate) struct Arguments {
    #[arg(value_name = "KIND", help = format!("One of: {}", Hook::WORDS.join(", ")))]
    hook: Hook,
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let config_file = session.config_file.as_deref();
    Ok(Exit::Code(gpunoded::modes::hook::run(
        &session.platform,
        config_file,
        arguments.hook,
    )))
}
