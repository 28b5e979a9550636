//! `gpunodectl`: arguments and rendering. The work is done by the daemon, or by its library.
//!
//! This crate serves the gpunode programs alone and has no stable API.

mod exit;
mod render;
mod session;
mod verbs;

use std::{
    ffi::OsString,
    io::Write,
    path::{Path, PathBuf},
    process::ExitCode,
    sync::Arc,
};

use clap::{CommandFactory, Parser};
use gpunode_core::text::one_line;
use gpunoded::{platform::Platform, worker};

use exit::Exit;
use session::Session;

/// A link called `gpunode-hook-KIND` runs `hook KIND`, for schedulers that pass no arguments.
const HOOK_LINK_PREFIX: &str = "gpunode-hook-";

/// Tests this node's GPUs, and shows or changes whether the node is in service
#[derive(Parser)]
#[command(name = "gpunodectl", bin_name = "gpunodectl", version)]
#[command(
    after_help = "Exit status: 0 healthy, degraded or done; 1 drained, failed or refused; 2 usage or configuration; 3 could not tell."
)]
struct Arguments {
    /// Read FILE and the conf.d beside it, instead of /etc/gpunode/gpunode.toml
    #[arg(long, value_name = "FILE", global = true, display_order = 100)]
    config: Option<PathBuf>,
    /// Print JSON
    #[arg(long, global = true, display_order = 100)]
    json: bool,
    #[command(subcommand)]
    verb: verbs::Verb,
}

pub fn command_line() -> clap::Command {
    Arguments::command()
}

pub fn main(
    platform: Arc<dyn Platform>,
    arguments: impl IntoIterator<Item = OsString>,
) -> ExitCode {
    if let Some(exit) = worker::serve_if_worker(&*platform) {
        return exit;
    }
    let Arguments { config, json, verb } =
        Arguments::parse_from(with_hook_from_name(arguments.into_iter().collect()));
    let exit = verb
        .run(&Session {
            platform,
            config_file: config,
            json,
        })
        .unwrap_or_else(|error| {
            if !exit::is_broken_pipe(&error) {
                let _ = writeln!(
                    std::io::stderr(),
                    "gpunodectl: {}",
                    one_line(&format!("{error:#}"))
                );
            }
            Exit::of_error(&error)
        });
    ExitCode::from(exit.code())
}

fn with_hook_from_name(mut arguments: Vec<OsString>) -> Vec<OsString> {
    let name = arguments
        .first()
        .and_then(|program| Path::new(program).file_name()?.to_str());
    if let Some(kind) = name
        .and_then(|name| name.strip_prefix(HOOK_LINK_PREFIX))
        .map(OsString::from)
    {
        arguments.splice(1..1, ["hook".into(), kind]);
    }
    arguments
}
