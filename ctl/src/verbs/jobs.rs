//! `jobs` and `jobs cancel`.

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
    /// Stop the job that runs; a scheduled one waits for its next time
    Cancel {
        /// Its name or number; whichever runs, by default
        job: Option<String>,
    },
}

pub(crate) fn run(arguments: &Arguments, session: &Session) -> Result<Exit> {
    let client = session.client()?;
    let list = client.schedule()?;
    match &arguments.action {
        None => session.show(&list, || render::jobs::list(&list, &render::Clock::now()))?,
        Some(Action::Cancel { job }) => {
            let answer = client.change("CancelJob", &job.as_deref().unwrap_or_default())?;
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
