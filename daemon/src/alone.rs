//! `check` and `diag` without a daemon: the same state machine, run once in memory.

use std::sync::{Mutex, PoisonError};

use gpunode_core::{
    checks::Occasion,
    job::{JobRequest, JobUpdate},
    node::{Command, Effect, Event, Refusal, Role, State, Stored},
    report::Report,
};

use crate::{Context, Stop, clock, job, survey};

/// Runs the passive checks: all of them for `Occasion::Alone`, the fast ones for `Brief`.
pub fn check(context: &Context, occasion: Occasion, stop: &Stop) -> Report {
    look(context, occasion, stop).report()
}

/// Runs the tests of `request`; `on_progress` gets the share done and what is being done.
pub fn diag(
    context: &Context,
    request: JobRequest,
    stop: &Stop,
    on_progress: &(dyn Fn(f64, &str) + Sync),
) -> Result<Report, Refusal> {
    let mut state = look(context, Occasion::Brief, stop);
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
    Ok(state
        .job_status(0)
        .and_then(|status| status.report)
        .unwrap_or_else(|| state.report()))
}

fn look(context: &Context, occasion: Occasion, stop: &Stop) -> State {
    let mut state = context.new_state(Role::Alone(occasion), Stored::default());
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
