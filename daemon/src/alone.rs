//! `check` and `diag` without a daemon: the same state machine, run once in memory.

use std::sync::{Mutex, PoisonError};

use gpunode_core::{
    checks::Occasion,
    gpu::Gpu,
    job::{JobRequest, JobUpdate},
    node::{Command, Effect, Event, Refusal, Role, State, Stored},
    report::Report,
    scheduler::visible_to_job,
};

use crate::{Context, Stop, clock, hook, job, reservation::read_json, survey};

/// Runs the passive checks: all of them for `Occasion::Alone`, the fast ones for `Brief`.
pub fn check(context: &Context, occasion: Occasion, stop: &Stop) -> Report {
    look(context, occasion, standing_pause(context), stop).report()
}

/// As [`check`], but it asks the driver even while the node is paused.
pub(crate) fn check_despite_pause(context: &Context, stop: &Stop) -> Report {
    look(context, Occasion::Alone, Stored::default(), stop).report()
}

/// Runs the tests of `request`; `on_progress` gets the share done and what is being done.
pub fn diag(
    context: &Context,
    mut request: JobRequest,
    stop: &Stop,
    on_progress: &(dyn Fn(f64, &str) + Sync),
) -> Result<Report, Refusal> {
    let mut state = look(context, Occasion::Brief, standing_pause(context), stop);
    if request.gpus.is_empty() && request.needs_gpu() {
        request.gpus = gpus_of_batch_job(&state.report().gpus)?;
    }
    let (answer, effects) = state.obey(Command::StartJob(request), "", clock::now());
    answer?;
    for effect in effects {
        let Effect::StartJob(plan) = effect else {
            continue;
        };
        let shared = Mutex::new(&mut state);
        job::run(context, &plan, stop, &|update| match update {
            JobUpdate::Progress { done, doing } => on_progress(done, &doing),
            result => drop(
                shared
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner)
                    .step(Event::Job(result), clock::now()),
            ),
        });
        state.step(Event::JobEnded, clock::now());
    }
    let finished = state.job_status(0).and_then(|status| status.report);
    let mut report = finished.unwrap_or_else(|| state.report());
    // The reports of a Slurm job are matched against Slurm's list of nodes.
    if let Ok(name) = std::env::var("SLURMD_NODENAME") {
        report.node = name;
    }
    Ok(report)
}

/// The addresses of the GPUs that this process's batch job was given; none if nothing says.
fn gpus_of_batch_job(gpus: &[Gpu]) -> Result<Vec<String>, Refusal> {
    // Where no GPU answers, the report of the checks says more than a refusal would.
    let applies = hook::inside_batch_job() && gpus.iter().any(|gpu| gpu.present);
    let devices = std::env::var("CUDA_VISIBLE_DEVICES").ok();
    let Some(devices) = devices.filter(|_| applies) else {
        return Ok(Vec::new());
    };
    match &visible_to_job(&devices, gpus)[..] {
        [] => Err(Refusal::Invalid(format!(
            "this batch job has no GPU that answers: CUDA_VISIBLE_DEVICES is {devices:?}"
        ))),
        own => Ok(own.iter().map(|gpu| gpu.pci.to_string()).collect()),
    }
}

fn standing_pause(context: &Context) -> Stored {
    Stored::with_pause(read_json(&context.config.paths.standing_pause()))
}

fn look(context: &Context, occasion: Occasion, stored: Stored, stop: &Stop) -> State {
    let mut state = context.new_state(Role::Alone(occasion), stored);
    for effect in state.step(Event::Tick, clock::now()) {
        let Effect::Survey(request) = effect else {
            continue;
        };
        let survey = survey::take(context, &request, stop);
        // A survey that was cut short says nothing about the node.
        if !stop.requested() {
            state.step(Event::Surveyed(Box::new(survey)), clock::now());
        }
    }
    state
}
