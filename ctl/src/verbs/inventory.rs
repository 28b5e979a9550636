//! `inventory`, `inventory accept` and `inventory accept-link`.

use anyhow::Result;
use gpunoded::outputs::bus::Client;

use super::service;
use crate::{Exit, Session, render};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take the cards, CPUs and memory as they are now, and retire the faults of cards that have left
    Accept,
    /// Take a link that is narrow or down on purpose as it is now
    AcceptLink {
        /// Such as pcie-width-0000:3b:00, nvlink-0000:3b:00, infiniband or port-rate
        link: String,
    },
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    match &arguments.action {
        Some(Action::Accept) => drop(service::change(session, Client::accept_inventory)?),
        Some(Action::AcceptLink { link }) => {
            drop(service::change(session, |client| client.accept_link(link))?)
        }
        None => {
            let inventory = session.client()?.inventory()?;
            session.show(&inventory, || render::inventory::text(&inventory))?;
        }
    }
    Ok(Exit::Done)
}
