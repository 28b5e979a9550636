//! Drains and undrains this node in the batch scheduler.
//!
//! No scheduler has a compare-and-set, so every change directly follows a read, and nothing
//! changes while the state cannot be read.

mod commands;
mod grid_engine;
mod lsf;
mod pbs;
pub(crate) mod slurm;

use std::{
    collections::BTreeSet,
    sync::mpsc::{Receiver, RecvTimeoutError},
    time::{Duration, Instant},
};

use anyhow::Result;
use gpunode_core::{
    scheduler::{Action, Kind, NodeState, Refusal, Standing, View, decide},
    text::{one_line, shorten},
};
use tracing::{info, warn};

use crate::{
    Context,
    outputs::Publication,
    testing::reservation::claims::{self, Claim},
};
use commands::Commands;

const RETRY_AFTER: Duration = Duration::from_secs(5);
/// Listing jobs costs a controller far more than showing a node does.
const LIST_JOBS_EVERY: Duration = Duration::from_secs(15 * 60);

/// One scheduler's commands for this node.
trait Driver {
    fn read(&self) -> Result<NodeState>;

    fn drain(&self, reason: &str) -> Result<()>;

    fn undrain(&self) -> Result<()>;

    /// The ids of all jobs on the node; `None` if there is no telling.
    fn jobs(&self, node: &NodeState) -> Result<Option<BTreeSet<String>>> {
        Ok(node.empty.then(BTreeSet::new))
    }

    /// A refusal by our prolog, for which the scheduler may have drained the node.
    fn refusal(&self, _node: &NodeState) -> Option<Refusal> {
        None
    }
}

fn driver(context: &Context, kind: Kind) -> Option<Box<dyn Driver + '_>> {
    let commands = Commands(context);
    Some(match kind {
        Kind::None => return None,
        Kind::Slurm => Box::new(slurm::Slurm::new(commands)),
        Kind::Pbs => Box::new(pbs::Pbs(commands)),
        Kind::Lsf => Box::new(lsf::Lsf(commands)),
        Kind::GridEngine => Box::new(grid_engine::GridEngine(commands)),
    })
}

/// Reads the node's state, changes it if need be, and gives the state that results.
fn align(driver: &dyn Driver, kind: Kind, standing: &Standing) -> Result<NodeState> {
    let node = driver.read()?;
    match decide(kind, standing, &node, driver.refusal(&node)) {
        None => return Ok(node),
        Some(Action::Drain(reason)) => {
            driver.drain(&reason)?;
            info!("drained the node in {kind}: {reason}");
        }
        Some(Action::Undrain) => {
            driver.undrain()?;
            info!("lifted our drain in {kind}");
        }
    }
    driver.read()
}

/// Brings Slurm into line once, for a hook that has no daemon to do so.
pub(crate) fn align_slurm(context: &Context, standing: &Standing) -> Result<()> {
    align(&slurm::Slurm::new(Commands(context)), Kind::Slurm, standing).map(drop)
}

/// Keeps the scheduler in step with the latest publication, until the channel closes. `on_view`
/// gets `None` where no scheduler is configured.
pub(crate) fn keep_in_step(
    publications: &Receiver<Publication>,
    mut on_view: impl FnMut(Option<View>),
) {
    let mut keeper = Keeper::default();
    let mut next = publications.recv().ok();
    while let Some(first) = next {
        let latest = publications.try_iter().last().unwrap_or(first);
        let view = keeper.round(&latest);
        let settings = &latest.context.config.scheduler;
        // Slurm answers a refusal with a drain of its own, in its own time.
        let unsettled = view.as_ref().is_some_and(|view| view.trouble.is_some())
            || slurm::last_refusal(&latest.context.config.paths).is_some();
        let pause = match unsettled {
            true => RETRY_AFTER.min(settings.interval.0),
            false => settings.interval.0,
        };
        on_view(view);
        // Nodes that were started together drift apart.
        next = await_news(
            publications,
            latest,
            pause.mul_f64(0.8 + 0.2 * fastrand::f64()),
        );
    }
}

/// The first publication that calls for a round, or else the last one of the next `pause`.
fn await_news(
    publications: &Receiver<Publication>,
    mut latest: Publication,
    pause: Duration,
) -> Option<Publication> {
    let end = Instant::now() + pause;
    let gist = |Publication { context, report }: &Publication| {
        (
            report.verdict,
            Some(report.reason.clone()).filter(|_| !report.drained_by.is_empty()),
            context.config.scheduler.clone(),
            slurm::last_refusal(&context.config.paths),
        )
    };
    let handled = gist(&latest);
    loop {
        match publications.recv_timeout(end.saturating_duration_since(Instant::now())) {
            Ok(newer) if gist(&newer) != handled => return Some(newer),
            Ok(newer) => latest = newer,
            Err(RecvTimeoutError::Timeout) => return Some(latest),
            Err(RecvTimeoutError::Disconnected) => return None,
        }
    }
}

#[derive(Default)]
struct Keeper {
    trouble: Option<String>,
    jobs_listed: Option<Instant>,
}

impl Keeper {
    fn round(&mut self, Publication { context, report }: &Publication) -> Option<View> {
        let kind = context.config.scheduler.kind;
        let driver = driver(context, kind)?;
        // These are older than the scheduler's answer, so it knows their jobs if they exist.
        let mut claims = claims::standing(context);
        claims.retain(|claim| claim.scheduler == kind);
        let standing = Standing::new(report.verdict, &report.reason);
        let view = match align(&*driver, kind, &standing) {
            Ok(node) => {
                if let Err(error) = self.settle(context, &*driver, &node, claims) {
                    warn!("cannot check the claims against {kind}: {error:#}");
                }
                node.view(kind)
            }
            Err(error) => View {
                kind,
                trouble: Some(shorten(&one_line(&format!("{error:#}")), 300)),
                ..View::default()
            },
        };
        match (&view.trouble, &self.trouble) {
            (Some(new), old) if old.as_ref() != Some(new) => warn!("{kind}: {new}; will try again"),
            (None, Some(_)) => info!("{kind} answers again"),
            _ => {}
        }
        self.trouble.clone_from(&view.trouble);
        Some(view)
    }

    /// Ends the claims of jobs that have gone without an epilog.
    fn settle(
        &mut self,
        context: &Context,
        driver: &dyn Driver,
        node: &NodeState,
        claims: Vec<Claim>,
    ) -> Result<()> {
        let due = node.empty
            || self
                .jobs_listed
                .is_none_or(|then| then.elapsed() > LIST_JOBS_EVERY);
        if claims.is_empty() || !due {
            return Ok(());
        }
        self.jobs_listed = Some(Instant::now());
        if let Some(jobs) = driver.jobs(node)? {
            for claim in claims {
                let exists = jobs.contains(&claim.job);
                claim.settle(context, exists)?;
            }
        }
        Ok(())
    }
}

/// The configured name of the node, or else the host name.
pub(crate) fn node_name(context: &Context) -> std::io::Result<String> {
    let configured = context.config.scheduler.node_name.clone();
    configured.map_or_else(|| context.platform.host_name(), Ok)
}
