//! What the sides of one test tell each other.

use std::{path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};

use super::files;
use crate::{Stop, os::command::wait_until};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Notes {
    pub folder: PathBuf,
    pub test: usize,
    pub poll: Duration,
}

impl Notes {
    fn file(&self, subject: &str) -> PathBuf {
        self.folder.join(format!("{}-{subject}", self.test))
    }

    /// If it cannot be written, the other sides run out of time.
    pub(super) fn post(&self, subject: &str, text: &str) {
        let _ = files::write(&self.file(subject), &text);
    }

    pub(super) fn read(&self, subject: &str) -> Option<String> {
        files::read(&self.file(subject))
    }

    pub(super) fn wait_for(&self, subject: &str, stop: &Stop) -> Option<String> {
        loop {
            let text = self.read(subject);
            if text.is_some() || wait_until(self.poll, || stop.requested()) {
                return text;
            }
        }
    }
}
