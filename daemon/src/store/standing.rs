//! What keeps the node out of service, in files of their own. Hooks and commands read them when no
//! daemon runs, and the daemon does if the database is lost, damaged or older.

use std::io;

use gpunode_core::{
    config::Paths,
    stored::{HoldRecord, Records},
};
use jiff::Timestamp;

use super::sidecar::Sidecar;

pub(crate) struct StandingFiles {
    /// Exists while the node is drained, and holds the reason.
    marker: Sidecar,
    pause: Sidecar,
    /// The drain, the pause, the faults, the proofs owed and the cards.
    copy: Sidecar,
    /// What all three were last made from.
    written: Option<Records>,
}

impl StandingFiles {
    pub(crate) fn new(paths: &Paths) -> Self {
        Self {
            marker: Sidecar::new(paths, Paths::DRAINED),
            pause: Sidecar::new(paths, "paused"),
            copy: Sidecar::new(paths, "standing.json"),
            written: None,
        }
    }

    /// The reason of a standing drain. It is empty if there was no room for it.
    pub(crate) fn drain_reason(&self) -> io::Result<Option<String>> {
        Ok(self
            .marker
            .read()?
            .map(|text| String::from_utf8_lossy(&text).trim().to_owned()))
    }

    pub(crate) fn pause(&self) -> Option<HoldRecord> {
        self.pause.read_json()
    }

    pub(crate) fn records(&self) -> Option<Records> {
        self.copy.read_json()
    }

    /// `state` with whatever these files show that it lacks. It is `None` if it was lost.
    pub(super) fn complete(&self, state: Option<Records>, now: Timestamp) -> Records {
        let Ok(Some(reason)) = self.drain_reason() else {
            let mut state = state.unwrap_or_default();
            state.adopt(self.records().unwrap_or_default().without_drains());
            return state;
        };
        let known = self
            .records()
            .or_else(|| state.is_none().then(|| Records::drained(&reason, now)));
        let mut state = state.unwrap_or_default();
        state.adopt(known.unwrap_or_default());
        state.pause = state.pause.or_else(|| self.pause());
        state
    }

    pub(super) fn write(&mut self, state: &Records) -> io::Result<()> {
        let standing = state.standing();
        if self.written.as_ref() == Some(&standing) {
            return Ok(());
        }
        self.written = None;
        let reason = standing
            .verdict
            .standing_drain
            .as_ref()
            .map(|reason| format!("{reason}\n").into_bytes());
        let is_drained = reason.is_some();
        let copy = self.copy.set(Some(serde_json::to_vec(&standing)?));
        let marker = self.marker.set(reason);
        if marker.is_err() && is_drained {
            self.marker.touch();
        }
        let pause = self.pause.set(
            standing
                .pause
                .as_ref()
                .map(serde_json::to_vec)
                .transpose()?,
        );
        copy.and(marker).and(pause)?;
        self.written = Some(standing);
        Ok(())
    }
}
