//! `compare`.

mod framing;
pub(super) mod input;

use anyhow::Result;

use crate::{Exit, Session, render, session::remark};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(flatten)]
    input: input::Input,
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let (comparison, fabrics) = arguments.input.compare(&|_, _| {})?;
    if !fabrics.is_empty() {
        remark("gpunodectl: left out the result of diag fabric, which gpunodectl report draws");
    }
    session.show(&comparison, || render::comparison::text(&comparison))?;
    Ok(match comparison.nodes {
        0 => Exit::Unknown,
        _ if comparison.is_clean() => Exit::Done,
        _ => Exit::Failed,
    })
}
