//! `hook`.

use anyhow::Result;

use crate::{Exit, Session};

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_arguments: &Arguments, _session: &Session) -> Result<Exit> {
    anyhow::bail!("not built yet")
}
