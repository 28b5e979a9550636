//! `bundle`.

use std::path::PathBuf;

use anyhow::Result;
use gpunode_core::{text::one_line, time::Period};
use gpunoded::modes::bundle::{self, Archive, Part, Request};
use serde_json::json;

use crate::{
    Exit, Session,
    render::{Clock, html, ticket},
    session::{remark, stop_on_interrupt},
};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    /// Only this GPU: its number, PCI address, serial number, UUID or the start of its UUID. It may be gone
    #[arg(long, value_name = "ID")]
    gpu: Option<String>,
    /// Remove the names of users and processes, and leave out nvidia-bug-report
    #[arg(long)]
    redact: bool,
    /// A new file, or a folder for it [default: gpunode-NODE-TIME.tar.gz]
    #[arg(long, short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// How long each part may take [default: 30s, 1m for the check, 10m for nvidia-bug-report]
    #[arg(long, value_name = "D")]
    time_limit: Option<Period>,
}

/// A missing part is no failure: the archive matters most when the node is at its worst.
pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    if arguments.time_limit.is_some_and(|limit| limit.0.is_zero()) {
        return Err(Exit::Usage.because("--time-limit: must be longer than 0s"));
    }
    let (context, stop) = (session.context_or_warn()?, stop_on_interrupt()?);
    let name = usual_name(session);
    let file = PathBuf::from(format!("{name}.tar.gz"));
    let path = match &arguments.output {
        Some(folder) if folder.is_dir() => folder.join(file),
        Some(path) => path.clone(),
        None => file,
    };
    let unwritable =
        |error| Exit::Failed.because(format!("cannot write {}: {error}", path.display()));
    let archive = Archive::create(&path).map_err(unwritable)?;

    remark("Collecting, which can take minutes. Ctrl-C writes what there is by then.");
    let request = Request {
        gpu: arguments.gpu.clone(),
        redact: arguments.redact,
        time_limit: arguments.time_limit.map(|limit| limit.0),
    };
    let mut bundle = bundle::collect(&context, &request, &stop)?;
    let page = html::page(&[], None, std::slice::from_ref(&bundle.report), &[]);
    let page = Part::new(
        "report.html",
        "the node's latest tests, with charts",
        Ok(page.into()),
    );
    bundle.parts.insert(0, page);
    let summary = ticket::summary(&bundle);
    bundle
        .parts
        .insert(0, Part::new("summary.txt", "", Ok(summary.into())));
    (archive.finish(&name, bundle.made, &bundle.parts)).map_err(unwritable)?;

    let file = one_line(&path.display().to_string());
    let outcome = json!({"file": file, "cards": bundle.cards, "parts": bundle.parts});
    session.show(&outcome, || {
        let whole = std::path::absolute(&path).unwrap_or_else(|_| path.clone());
        format!(
            "{}Wrote {}",
            ticket::brief(&bundle),
            one_line(&whole.display().to_string())
        )
    })?;
    Ok(Exit::Done)
}

fn usual_name(session: &Session) -> String {
    let node = session.platform.host_name().unwrap_or_default();
    let node = node.replace(|c: char| !c.is_ascii_alphanumeric(), "-");
    format!(
        "gpunode-{node}-{}",
        Clock::now().now.strftime("%Y%m%dT%H%M%SZ")
    )
}
