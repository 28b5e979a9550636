//! Carries out a site's own test: each run of its program in a fresh worker and a fresh folder.

mod program;
mod task;

use std::time::Duration;

use gpunode_core::{
    catalogue::Test,
    own::{self, Cutoff, Execution, Program, Trial},
    run::{Target, TestResult},
};

use crate::{
    Context, Stop,
    os::threads::all_at_once,
    testing::{reservation, scratch},
    worker::{Account, Ending, Entry, Launch, supervise},
};
use task::{RunProgram, Update};

pub(crate) const TASKS: &[Entry] = &[Entry::of::<RunProgram>()];

/// What a worker needs beyond the timeout, to start NVML and to clear up after the program.
const WORKER_MARGIN: Duration = Duration::from_secs(60);

/// One result for each of `targets`. It reserves their GPUs itself.
pub(crate) fn run<'a>(
    context: &Context,
    test: Test,
    targets: impl Iterator<Item = Target<'a>>,
    stop: &Stop,
) -> Vec<TestResult> {
    let Test::Own(name) = test else {
        return Vec::new();
    };
    let Some(program) = context.config.tests.own.get(name) else {
        return Vec::new();
    };
    let mut trials = Vec::from_iter(targets.map(Trial::new));
    loop {
        let round = own::next_to_run(&trials);
        if round.is_empty() {
            return own::results(name, &trials);
        }
        let due = (trials.iter_mut().enumerate()).filter(|(place, _)| round.contains(place));
        all_at_once(due, |(_, trial)| {
            let gpu = trial.target.gpu;
            let run = |stop: &Stop| run_once(context, program, trial, stop);
            match reservation::with_gpus(context, &[gpu], stop, run) {
                Ok(Ok(execution)) => trial.executions.push(execution),
                Ok(Err(cutoff)) => trial.cutoff = Some(cutoff),
                Err(rival) => trial.cutoff = Some(Cutoff::Interrupted(rival)),
            }
        });
    }
}

fn stopped() -> Cutoff {
    Cutoff::Interrupted("the test was stopped".into())
}

fn run_once(
    context: &Context,
    program: &Program,
    trial: &mut Trial<'_>,
    stop: &Stop,
) -> Result<Execution, Cutoff> {
    if stop.requested() {
        return Err(stopped());
    }
    let scratch = scratch::create(&context.config.toolchain).map_err(Cutoff::Blind)?;
    let target = trial.target;
    let task = RunProgram {
        program: program.clone(),
        gpu: target.gpu.uuid.clone(),
        instance: target.instance.map(String::from),
        folder: scratch.path().to_owned(),
    };
    let launch = Launch {
        lane: target.gpu.uuid.clone(),
        silence: program.timeout.0 + WORKER_MARGIN,
        environment: vec![("CUDA_VISIBLE_DEVICES".into(), target.uuid().into())],
        account: Account::gpu_user(&*context.platform),
    };
    let mut last_word = None;
    let ending = supervise(context, &task, &launch, stop, |update| match update {
        Update::MigProfile(profile) => trial.mig_profile = Some(profile),
        Update::Ended { seconds, answer } => {
            trial.seconds += seconds;
            last_word = Some(answer.map(|answer| Execution { answer, seconds }));
        }
    });
    match (ending, last_word) {
        (Ending::Stopped, _) => Err(stopped()),
        (Ending::Finished, Some(execution)) => execution,
        (ending, _) => Err(Cutoff::Blind(ending.to_string())),
    }
}
