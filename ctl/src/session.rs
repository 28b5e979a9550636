//! What every verb starts from, and how it prints.

use std::{
    io::{self, Write},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use gpunode_core::fleet::wrap;
use gpunoded::{Context, Stop, config, outputs::bus::Client, platform::Platform};
use serde::Serialize;

pub(crate) struct Session {
    pub platform: Arc<dyn Platform>,
    pub config_file: Option<PathBuf>,
    pub json: bool,
}

impl Session {
    /// Reads the config.
    pub(crate) fn context(&self) -> Result<Context> {
        let loaded = config::load(&*self.platform, self.config_file.as_deref())?;
        Ok(Context::new(Arc::clone(&self.platform), loaded.config))
    }

    pub(crate) fn client(&self) -> Result<Client> {
        Ok(Client::connect(
            &*self.platform,
            &self.context()?.config.paths,
        )?)
    }

    /// Prints `value` under `--json`, and `text` otherwise. A reader that has left is no error,
    /// so `status | head -1` still exits with the verdict.
    pub(crate) fn show(&self, value: &impl Serialize, text: impl FnOnce() -> String) -> Result<()> {
        let output = if self.json {
            wrap(&serde_json::to_string(value)?)
        } else {
            text()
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

/// A stop that Ctrl-C requests, so that the workers end in good order.
pub(crate) fn stop_on_interrupt() -> Result<Stop> {
    let stop = Stop::default();
    stop.request_on_signals()?;
    Ok(stop)
}
