//! `holders`.

use anyhow::Result;
use gpunode_core::{pci::PciAddress, text::one_line};
use gpunoded::observe::survey::{self, Holder, Holders};

use crate::{
    Exit, Session,
    render::{heading, reading, table},
    session::stop_on_interrupt,
};

#[derive(clap::Args)]
pub(crate) struct Arguments {}

pub(crate) fn run(_arguments: &Arguments, session: &Session) -> Result<Exit> {
    let holders = survey::holders(&session.context_or_warn()?, &stop_on_interrupt()?);
    session.show(&holders, || text(&holders))?;
    Ok(Exit::Done)
}

fn text(holders: &Holders) -> String {
    let titles = heading(&["PID", "NAME", "USER", "UNIT", "GPUS", "DEVICES"]);
    let mut text = match (holders.processes.is_empty(), holders.unseen.is_empty()) {
        (true, true) => "no process holds a GPU\n".into(),
        (true, false) => "no process was seen to hold a GPU\n".into(),
        (false, _) => table(
            [titles]
                .into_iter()
                .chain(holders.processes.iter().map(row)),
        ),
    };
    let mut add = |line: String| text += &(one_line(&line) + "\n");
    if !holders.modules.is_empty() {
        add(format!(
            "modules to unload before nvidia: {}",
            holders.modules.join(" ")
        ));
    }
    if !holders.persistent.is_empty() {
        add(format!(
            "in persistence mode: {}",
            addresses(&holders.persistent)
        ));
    }
    for unseen in &holders.unseen {
        add(format!("could not see {unseen}"));
    }
    text
}

fn row(holder: &Holder) -> Vec<String> {
    let gpus = (!holder.gpus.is_empty()).then(|| addresses(&holder.gpus));
    vec![
        holder.pid.to_string(),
        holder.name.clone(),
        holder.user.clone(),
        reading(holder.unit.as_ref(), ""),
        reading(gpus, ""),
        holder.devices.join(" "),
    ]
}

fn addresses(gpus: &[PciAddress]) -> String {
    gpus.iter()
        .map(ToString::to_string)
        .collect::<Vec<_>>()
        .join(" ")
}
