//! `metrics`.

use anyhow::Result;
use gpunode_core::{metrics, report::Report};

use crate::{Exit, Session, session::remark};

#[derive(clap::Args)]
pub(crate) struct Arguments {}

/// A drained node's metrics are no failure: the exit status says only whether the daemon answered.
pub(crate) fn run(_: &Arguments, session: &Session) -> Result<Exit> {
    let status = session.connect()?.and_then(|client| client.status());
    let (report, exit) = match status {
        Ok(report) => (report, Exit::Done),
        Err(error) => {
            remark(&format!("gpunodectl: {error}"));
            (Report::default(), Exit::Unknown)
        }
    };
    session.show(&metrics::samples(&report), || metrics::render(&report))?;
    Ok(exit)
}
