//! The `nccl` test: one rank on each of this node's GPUs.

use std::{
    sync::OnceLock,
    time::{Duration, Instant},
};

use gpunode_core::{
    burn::{Halt, Step},
    collective::{self, Collective, NodeRun, Workload},
    gpu::Gpu,
    run::TestResult,
};

use super::{Meeting, Route, Seat, run_rank};
use crate::{Context, Stop, os::threads::all_at_once};

const LONGEST_RERUN: Duration = Duration::from_secs(10);

/// Rank 0's id, or its reason for having none.
#[derive(Default)]
struct InProcess(OnceLock<Result<String, Halt>>);

impl Meeting for InProcess {
    fn publish(&self, unique_id: &str) {
        self.0.get_or_init(|| Ok(unique_id.into()));
    }

    fn wait(&self) -> Result<String, Halt> {
        self.0.wait().clone()
    }
}

/// The caller has reserved `gpus`. Slowness may have a passing cause, so it stands only if a second
/// run shows it too.
pub fn run(
    context: &Context,
    gpus: &[&Gpu],
    step: Step,
    seed: u64,
    stop: &Stop,
) -> Vec<TestResult> {
    let first = attempt(context, gpus, step, seed, stop);
    if first.iter().any(|result| result.facts.slow) {
        let duration = step.duration.min(LONGEST_RERUN);
        attempt(context, gpus, Step { duration, ..step }, seed, stop)
    } else {
        first
    }
}

fn attempt(
    context: &Context,
    gpus: &[&Gpu],
    step: Step,
    seed: u64,
    stop: &Stop,
) -> Vec<TestResult> {
    let (start, meeting, stop_all) = (Instant::now(), InProcess::default(), stop.child());
    let mut uuids = Vec::from_iter(gpus.iter().map(|gpu| gpu.uuid.clone()));
    uuids.dedup();
    let reports = all_at_once(gpus.iter().enumerate(), |(rank, gpu)| {
        let seat = Seat {
            gpus: uuids.clone(),
            ordinal: uuids.iter().take_while(|uuid| **uuid != gpu.uuid).count(),
            rank,
            ranks: gpus.len(),
            seed,
            workload: Workload {
                collectives: Collective::ALL.into(),
                duration: step.duration,
            },
            route: Route::WithinNode,
            patience: context.config.tests.hang_timeout.0,
        };
        let report = run_rank(context, &seat, &meeting, &stop_all);
        if let Some(halt) = &report.halt {
            meeting.0.get_or_init(|| Err(halt.clone()));
            stop_all.request();
        }
        report
    });
    collective::judge(&NodeRun {
        gpus,
        reports: &reports,
        step,
        seed,
        seconds: start.elapsed().as_secs_f64(),
        floor: context.config.tests.floors.get(&step.test).copied(),
        was_stopped: stop.requested(),
    })
}
