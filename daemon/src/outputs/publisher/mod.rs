//! Hands each new report to everyone who reads one.

mod followers;
mod service_manager;

use std::{
    io,
    sync::{Arc, mpsc::Sender},
    time::Duration,
};

use gpunode_core::{report::Report, time::later};
use service_manager::ServiceManager;
use tracing::warn;

use crate::{
    Context,
    inbox::Message,
    os::{clock, files},
    outputs::{Publication, bus::LatestReport},
};

/// An unchanged snapshot is written again this often, and counts as stale after `LIFETIME`.
const REFRESH: Duration = Duration::from_secs(15);
const LIFETIME: Duration = Duration::from_secs(60);

pub(crate) struct Publisher {
    pub service_manager: ServiceManager,
    latest: Arc<LatestReport>,
    followers: Vec<Sender<Publication>>,
    boot_id: Option<String>,
    /// The last report, without its time stamps, and the uptime at which it went out.
    last: Option<(Report, Duration)>,
    failing: bool,
}

impl Publisher {
    pub(crate) fn new(
        context: &Context,
        latest: Arc<LatestReport>,
        sender: &Sender<Message>,
    ) -> Self {
        Self {
            service_manager: ServiceManager::new(),
            latest,
            followers: followers::start(sender),
            boot_id: context.platform.boot_id().ok(),
            last: None,
            failing: false,
        }
    }

    pub(crate) fn publish(&mut self, context: &Context, mut report: Report) {
        let now = clock::now();
        report.generated = None;
        if self
            .last
            .as_ref()
            .is_some_and(|(last, sent)| *last == report && now.uptime < *sent + REFRESH)
        {
            return;
        }
        self.last = Some((report.clone(), now.uptime));
        let report = self.stamp(report, LIFETIME);
        let json = serde_json::to_string(&report).unwrap_or_default();

        let written = write_snapshot(context, &json);
        if let (Err(error), false) = (&written, self.failing) {
            warn!("cannot write the snapshot that hooks read: {error}");
        }
        self.failing = written.is_err();
        self.latest.post(&report, json);
        self.service_manager
            .status(format!("{}: {}", report.verdict, report.reason));
        let publication = Publication {
            context: context.clone(),
            report: Arc::new(report),
        };
        self.followers
            .retain(|follower| follower.send(publication.clone()).is_ok());
    }

    /// Leaves the snapshot expired, so that no hook takes a stopped daemon's word.
    pub(crate) fn withdraw(&mut self, context: &Context) {
        let json = self.last.take().and_then(|(report, _)| {
            serde_json::to_string(&self.stamp(report, Duration::ZERO)).ok()
        });
        let withdrawn = write_snapshot(context, &json.unwrap_or_default())
            .and(files::remove(&context.config.paths.socket()));
        if let Err(error) = withdrawn {
            warn!("cannot withdraw the snapshot: {error}");
        }
    }

    fn stamp(&self, report: Report, lifetime: Duration) -> Report {
        let now = clock::now();
        Report {
            generated: Some(now.wall),
            boot_id: self.boot_id.clone(),
            expires: Some(later(now.wall, lifetime)),
            expires_uptime: Some((now.uptime + lifetime).as_secs()),
            ..report
        }
    }
}

/// No snapshot is better than an old one that still says "healthy".
fn write_snapshot(context: &Context, json: &str) -> io::Result<()> {
    let path = context.config.paths.snapshot();
    files::publish(&path, json.as_bytes()).inspect_err(|_| drop(files::remove(&path)))
}
