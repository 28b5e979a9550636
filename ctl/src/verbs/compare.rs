//! `compare`.

mod framing;
pub(super) mod input;
pub(super) mod text;

use anyhow::Result;

use crate::{Exit, Session};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    input: input::Input,
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let comparison = arguments.input.compare(&|_, _| {})?;
    session.show(&comparison, || text::render(&comparison))?;
    Ok(match comparison.nodes {
        0 => Exit::Unknown,
        _ if comparison.is_clean() => Exit::Done,
        _ => Exit::Failed,
    })
}
