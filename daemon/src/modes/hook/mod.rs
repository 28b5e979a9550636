//! Answers batch schedulers from the snapshot.
//!
//! A hook never fails: whatever goes wrong inside gpunode is an `unknown` verdict, so that a broken
//! checker is not taken for a broken GPU.

mod epilog;
mod own_check;
mod sensors;
mod setup;

use std::{
    io::{self, Write},
    os::unix::net::UnixDatagram,
    path::Path,
    sync::Arc,
};

use gpunode_core::{
    ledger::{Job, Note},
    report::Verdict,
    scheduler::{Allocation, Hook, Kind, Standing},
};

use crate::{
    config::Basis,
    os::clock,
    outputs::scheduler::{self, slurm},
    platform::Platform,
    testing::reservation::{claims, locks, notes},
};
use epilog::variable;
use setup::Setup;

/// Syslog's `daemon.warning`.
const LOG_PRIORITY: u8 = 3 * 8 + 4;

/// Does all that `hook` stands for, and gives its exit status.
pub fn run(platform: &Arc<dyn Platform>, config_file: Option<&Path>, hook: Hook) -> u8 {
    let load = || Setup::load(platform, config_file);
    let tell = || tell(&load(), hook);
    match hook {
        Hook::GridEngine => sensors::load_sensor(|| tell().1),
        Hook::LsfElim => sensors::elim(|| tell().1),
        _ => match hook.epilog_of() {
            Some(scheduler) => {
                epilog::run(&load(), scheduler);
                0
            }
            None => tell().0,
        },
    }
}

/// Prints the answer. Gives its exit status, and whether anyone is still reading.
fn tell(setup: &Setup, hook: Hook) -> (u8, io::Result<()>) {
    let context = &setup.context;
    if matches!(hook, Hook::SlurmProlog | Hook::SlurmHealth) {
        let _ = slurm::note_node_name(&context.config.paths);
    }
    let standing = match hook.prolog_of() {
        Some(scheduler) => start_job(setup, scheduler),
        None => setup.standing(),
    };
    if hook == Hook::SlurmHealth {
        stand_in_for_daemon(setup, &standing);
    }
    let host = scheduler::node_name(context).unwrap_or_default();
    let answer = hook.answer(&standing, context.config.scheduler.on_unknown, &host);
    // In one write, as LSF requires.
    let printed = io::stdout().write_all(answer.text.as_bytes());
    (answer.status, printed)
}

fn start_job(setup: &Setup, scheduler: Kind) -> Standing {
    let config = &setup.context.config;
    let admits = |standing: &Standing| standing.admits(config.scheduler.on_unknown);
    let job = claims::own_job(scheduler);
    let mut standing = setup.standing();
    if admits(&standing) {
        standing = make_way(setup, scheduler, job.as_deref(), standing);
    }
    // Someone is trying the hook by hand.
    let Some(job) = job else {
        return standing;
    };
    if !admits(&standing) {
        // Not every scheduler runs the epilog of a job that it did not start.
        let _ = claims::end(&config.paths, scheduler, &job);
        if scheduler == Kind::Slurm {
            let _ = slurm::note_refusal(&config.paths);
        }
        log(setup, &format!("refused job {job}: {}", standing.line()));
    } else if standing.verdict == Verdict::Unknown {
        log(setup, &format!("admitted job {job}: {}", standing.line()));
    }
    standing
}

/// Claims the job's GPUs, and waits until no test is on them. Gives the node's standing then.
fn make_way(setup: &Setup, scheduler: Kind, job: Option<&str>, standing: Standing) -> Standing {
    let (context, settings) = (&setup.context, &setup.context.config.scheduler);
    let gpus = Allocation::of_job(scheduler, variable, &standing.gpus, settings.gpu_order);
    let started = clock::now().wall;
    if let Some(job) = job
        && let Err(error) = claims::make(context, scheduler, job.to_owned(), gpus.clone(), started)
    {
        let reason = claims::cannot_claim(&context.config.paths, &error);
        return Standing::new(Verdict::Drained, reason);
    }
    let limit = settings.yield_timeout;
    let has_daemon = standing.expires_uptime.is_some();
    let standing = match locks::end_tests(&context.config.paths, &gpus, limit.0) {
        None => standing,
        // The test may have found something in its last moments.
        Some(true) => setup.known_drain().unwrap_or(standing),
        Some(false) => Standing::new(
            Verdict::Drained,
            format!("a test has not let go of the job's GPU within {limit}"),
        ),
    };
    if let (Some(claim), Some(job)) = (job, Job::of_hook(scheduler, variable, started, None))
        && standing.admits(settings.on_unknown)
    {
        let note = Note {
            job,
            claim: claim.to_owned(),
            gpus,
            ticket: None,
        };
        // The epilog's note tells all of it again.
        let _ = notes::write(&context.config.paths, &note, has_daemon);
    }
    standing
}

/// Slurm ignores the exit status of its health check, which has to drain the node itself.
fn stand_in_for_daemon(setup: &Setup, standing: &Standing) {
    let daemon_does_it =
        setup.context.config.scheduler.kind == Kind::Slurm && setup.snapshot().is_some();
    // Without its config, or a slurmd that says which node this is, it could change the wrong one.
    let can_act =
        !matches!(setup.basis, Basis::Salvaged(_)) && std::env::var_os("SLURMD_NODENAME").is_some();
    if can_act
        && !daemon_does_it
        && let Err(error) = scheduler::align_slurm(&setup.context, standing)
    {
        log(setup, &format!("{error:#}"));
    }
}

/// Schedulers drop most of what a hook prints, so this goes to syslog or the journal.
fn log(setup: &Setup, message: &str) {
    let record = format!(
        "<{LOG_PRIORITY}>gpunode-hook: {}",
        gpunode_core::text::one_line(message)
    );
    let _ = UnixDatagram::unbound().and_then(|socket| {
        socket.set_nonblocking(true)?;
        socket.send_to(record.as_bytes(), setup.context.platform.path("/dev/log"))
    });
}
