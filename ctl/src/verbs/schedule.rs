//! `schedule` and `schedule cancel`.

use anyhow::Result;

use super::service::wait_until;
use crate::{Exit, Session, render};

#[derive(clap::Args)]
pub(crate) struct Arguments {
    #[command(subcommand)]
    action: Option<Action>,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Stop the run that is under way; a scheduled one waits for its next time
    Cancel {
        /// Its name; whichever is under way, by default
        run: Option<String>,
    },
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let client = session.client()?;
    let list = client.schedule()?;
    match &arguments.action {
        None => session.show(&list, || {
            render::schedule::list(&list, &render::Clock::now())
        })?,
        Some(Action::Cancel { run }) => {
            let answer = client.cancel_run(run.as_deref().unwrap_or_default())?;
            if let Some(was) = &list.running {
                wait_until(|| {
                    Ok(client
                        .schedule()?
                        .running
                        .is_none_or(|now| now.id != was.id))
                })?;
            }
            session.show(&client.schedule()?, || answer)?;
        }
    }
    Ok(Exit::Done)
}
