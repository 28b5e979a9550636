//! `diag fabric`.

use std::{env, fs, path::PathBuf, time::Duration};

use anyhow::Result;
use gpunode_core::{
    fabric::{Launch, Settings},
    finding::Outcome,
    time::Period,
};
use gpunoded::{
    Context,
    modes::fabric::{self, Audience, Invitation},
};

use crate::{
    Exit, Session, render,
    session::{remark, stop_on_interrupt},
};

const WORD: &str = "fabric";
/// JSON readers that use doubles keep a number of this many bits whole.
const SEED_BITS: u32 = 53;

#[derive(clap::Args)]
#[command(
    next_help_heading = "Options of diag fabric, which srun, mpirun or clush starts once on each node"
)]
#[group(id = "fabric", requires = "rendezvous", conflicts_with_all = ["duration", "cuda", "mpicc", "mpirun", "allow_clock_changes", "detach", "attach"])]
pub(crate) struct Arguments {
    /// A folder that all the nodes share, and that you can write to
    #[arg(long, value_name = "DIR")]
    rendezvous: Option<PathBuf>,
    /// The nodes that take part, such as 'gn[001-064]'. Without it, those of the Slurm job
    #[arg(long, value_name = "HOSTLIST")]
    expect: Option<String>,
    /// This node's name among them. Without it, Slurm's name for the node, or the host name
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// How long the first node waits for the others
    #[arg(long, value_name = "D", default_value = "30s", value_parser = a_second_or_more)]
    arrival: Duration,
    /// How long a pair's test may take before it counts as hung
    #[arg(long, value_name = "D", default_value = "30s", value_parser = a_second_or_more)]
    timeout: Duration,
    /// Warn of a port that is this far below the usual rate of its rail
    #[arg(long, value_name = "N", default_value_t = 20, value_parser = clap::value_parser!(u8).range(1..100))]
    slow_percent: u8,
    /// Fail a port that is below this many Gb/s
    #[arg(long, value_name = "N", value_parser = a_rate)]
    floor_gbps: Option<f64>,
}

fn a_second_or_more(text: &str) -> Result<Duration, String> {
    let Period(duration) = text.parse()?;
    (duration >= Duration::from_secs(1))
        .then_some(duration)
        .ok_or("it must be at least 1s".into())
}

fn a_rate(text: &str) -> Result<f64, &'static str> {
    let rate = text
        .parse()
        .ok()
        .filter(|rate: &f64| rate.is_finite() && *rate > 0.0);
    rate.ok_or("it must be a number above 0, such as 300")
}

fn is_the_word(word: &str) -> bool {
    word.trim().eq_ignore_ascii_case(WORD)
}

pub(super) fn is_meant(diag: &super::Arguments) -> bool {
    diag.fabric.rendezvous.is_some() || diag.what.iter().any(|word| is_the_word(word))
}

pub(super) fn run(diag: &super::Arguments, context: &Context, session: &Session) -> Result<Exit> {
    let invitation = invitation(diag, context).map_err(|cause| Exit::Usage.because(cause))?;
    let audience = Audience {
        on_progress: &remark,
        on_report: &|report| session.show(report, || render::fabric::text(report)),
    };
    Ok(
        match fabric::take_part(context, &invitation, &audience, &stop_on_interrupt()?)? {
            Outcome::Pass | Outcome::Warn => Exit::Done,
            Outcome::Fail => Exit::Failed,
            Outcome::Skipped | Outcome::Unknown => Exit::Unknown,
        },
    )
}

fn invitation(diag: &super::Arguments, context: &Context) -> Result<Invitation, String> {
    let arguments = &diag.fabric;
    if !matches!(&diag.what[..], [word] if is_the_word(word)) {
        return Err("the test across nodes runs by itself: diag fabric --rendezvous DIR".into());
    }
    let folder = arguments
        .rendezvous
        .as_ref()
        .ok_or("diag fabric needs --rendezvous DIR, a folder that all the nodes share")?;
    let launch = Launch {
        expect: arguments.expect.as_deref(),
        name: arguments.name.as_deref(),
        host_name: &context.platform.host_name().unwrap_or_default(),
        variable: &|name| env::var(name).ok(),
    };
    let members = launch.members()?;
    let folder = (fs::create_dir_all(folder).and_then(|()| fs::canonicalize(folder)))
        .map_err(|error| format!("--rendezvous {folder:?}: {error}"))?;
    Ok(Invitation {
        folder,
        members,
        arrival: arguments.arrival,
        settings: Settings {
            seed: diag.seed.unwrap_or_else(|| fastrand::u64(..1 << SEED_BITS)),
            timeout: arguments.timeout,
            slow_percent: arguments.slow_percent,
            floor_gbps: arguments.floor_gbps,
        },
        gpus: diag.gpus.clone(),
    })
}
