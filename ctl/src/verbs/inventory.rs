//! `inventory` and `inventory accept`.

use anyhow::Result;

use super::service;
use crate::{Exit, Session, render};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Take the cards as they are now, and retire the faults of those that have left
    Accept,
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    match arguments.action {
        Some(Action::Accept) => drop(service::change("AcceptInventory", &(), session)?),
        None => {
            let inventory = session.client()?.inventory()?;
            session.show(&inventory, || render::inventory::text(&inventory))?;
        }
    }
    Ok(Exit::Done)
}
