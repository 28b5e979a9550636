//! What every verb starts from, and how it prints.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use gpunode_core::{fleet::wrap, text::one_line};
use gpunoded::{
    Context, Stop,
    config::{self, Basis, ConfigError, InForce},
    outputs::bus::{Client, ClientError},
    platform::Platform,
};
use serde::Serialize;

pub(crate) struct Session {
    pub platform: Arc<dyn Platform>,
    pub config_file: Option<PathBuf>,
    pub json: bool,
}

impl Session {
    /// For a verb that judges by the config, which therefore has to be good.
    pub(crate) fn context(&self) -> Result<Context> {
        let loaded = config::load(&*self.platform, self.config_file.as_deref())?;
        Ok(Context::new(Arc::clone(&self.platform), loaded.config))
    }

    /// For a verb that has to work under a bad config. It also gives what is wrong with that.
    pub(crate) fn context_in_force(&self) -> Result<(Context, Option<ConfigError>)> {
        let InForce { config, basis } = InForce::find(&*self.platform, self.config_file.as_deref());
        let trouble = match basis {
            Basis::Files => None,
            // Whoever names a file may mean a daemon of their own, and must not get the node's.
            Basis::Salvaged(error) if self.config_file.is_some() => return Err(error.into()),
            Basis::LastGood(error) | Basis::Salvaged(error) => Some(error),
        };
        Ok((Context::new(Arc::clone(&self.platform), config), trouble))
    }

    /// The same, with a warning in place of the error.
    pub(crate) fn context_or_warn(&self) -> Result<Context> {
        let (context, trouble) = self.context_in_force()?;
        trouble.iter().for_each(warn_of_bad_config);
        Ok(context)
    }

    /// Fails only for a bad config with no daemon, since the one is the likely cause of the other.
    pub(crate) fn connect(&self) -> Result<Result<Client, ClientError>> {
        let (context, trouble) = self.context_in_force()?;
        match (
            Client::connect(&*self.platform, &context.config.paths),
            trouble,
        ) {
            (Err(ClientError::NoDaemon(_)), Some(error)) => Err(error.into()),
            (connected, trouble) => {
                trouble.iter().for_each(warn_of_bad_config);
                Ok(connected)
            }
        }
    }

    pub(crate) fn client(&self) -> Result<Client> {
        Ok(self.connect()??)
    }

    /// Prints `value` under `--json`, and `text` otherwise. A reader that has left is no error,
    /// so `status | head -1` still exits with the verdict.
    pub(crate) fn show(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let output = if self.json {
            wrap(&serde_json::to_string(value)?)
        } else {
            crate::render::wrap::for_stdout(text())
        };
        match print_line(output.trim_end()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

pub(crate) fn print_line(text: &str) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// A remark for the person, which stays out of the output that programs read.
pub(crate) fn remark(text: &str) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub(crate) fn warn_of_bad_config(error: &ConfigError) {
    remark(&one_line(&format!(
        "gpunodectl: warning: bad config: {error}"
    )));
}

/// A stop that Ctrl-C requests, so that the workers end in good order.
pub(crate) fn stop_on_interrupt() -> Result<Stop> {
    let stop = Stop::default();
    stop.request_on_signals()?;
    Ok(stop)
}
