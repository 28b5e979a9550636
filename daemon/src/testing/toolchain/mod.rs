//! Probes every route by which users' code reaches a GPU, and the site's MPI.
//!
//! The driver's JIT comes first, and tells each GPU's architecture. Each toolkit then compiles
//! once for each architecture, and the GPUs load what it made. Whatever
//! comes from a toolkit or an MPI runs in a worker, as an ordinary user.

mod builds;
mod compile;
mod head_start;
mod mpi;
mod probe;
mod trials;

use std::time::Instant;

use gpunode_core::{
    catalogue::Test,
    evidence::Evidence,
    finding::Outcome,
    gpu::Gpu,
    run::{RunPlan, TestResult},
    toolchain::{self, RouteTable, Trial},
};
use gpunode_kernels::toolchain::source;
use serde_json::json;

pub(crate) use head_start::{DeviceTable, HeadStart, run_driver_route};
pub(crate) use mpi::run as run_mpi;

use crate::{Context, Stop, observe::toolkits, worker::Entry};

pub(crate) const TASKS: &[Entry] = &[
    Entry::of::<toolkits::Find>(),
    Entry::of::<compile::Compile>(),
    Entry::of::<probe::Probe>(),
    Entry::of::<mpi::Probe>(),
];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Routes {
    DriverJit,
    All,
}

/// One `toolchain` result for each of `gpus` or its MIG instances. It reserves them itself.
pub(crate) fn run(
    context: &Context,
    plan: &RunPlan,
    gpus: &[Gpu],
    routes: Routes,
    head_start: HeadStart,
    on_failure: &(dyn Fn(TestResult) + Sync),
    stop: &Stop,
) -> Vec<TestResult> {
    let start = Instant::now();
    let cuda = plan.request.cuda.as_deref();
    let found = head_start.builds.as_ref().map(|all| &all.toolkits[..]);
    if let (Some(_), Ok([named])) = (cuda, found)
        && let Some(problem) = &named.problem
    {
        let reason = format!("--cuda {}: {problem}", named.toolkit.folder);
        let blind =
            |gpu: &Gpu| TestResult::new(Test::Toolchain, gpu.subject(), Outcome::Unknown, &reason);
        return gpus.iter().map(blind).collect();
    }

    let trials = trials::run(context, plan.seed, gpus, head_start, on_failure, stop);
    let mut results = toolchain::judge(&trials, &context.config.toolchain);
    for (result, trial) in results.iter_mut().zip(&trials) {
        // A GPU that was taken from the start has had no time.
        if !trial.table.routes.is_empty() {
            result.seconds = start.elapsed().as_secs_f64();
        }
        let complete = routes == Routes::All && cuda.is_none();
        result.metrics.insert("complete".into(), complete.into());
        result.facts.partial = !complete;
        result.replay = Some(replay(plan, trial, routes));
        let reproducer = reproducer(&trial.table, plan.seed);
        result
            .evidence
            .extend(reproducer.map(|found| (Evidence::Reproducer.to_string(), found)));
    }
    let undivided = gpus.iter().filter(|gpu| trials::targets(gpu).is_empty());
    results.extend(undivided.map(|gpu| skipped(gpu, "MIG is on, and there is no instance")));
    results
}

fn skipped(gpu: &Gpu, reason: &str) -> TestResult {
    TestResult::new(Test::Toolchain, gpu.subject(), Outcome::Skipped, reason)
}

fn replay(plan: &RunPlan, trial: &Trial, routes: Routes) -> String {
    let seed = plan.seed.to_string();
    let mut words = vec!["gpunodectl", "diag", "toolchain", "--seed", &seed];
    words.extend(trial.subject.gpu.iter().flat_map(|gpu| ["--gpu", gpu]));
    if routes == Routes::All {
        words.extend(plan.request.cuda.iter().flat_map(|cuda| ["--cuda", cuda]));
    }
    shlex::try_join(words).unwrap_or_default()
}

/// The source and the command that show the table's first wrong answer without gpunode.
fn reproducer(table: &RouteTable, seed: u64) -> Option<serde_json::Value> {
    table.routes.iter().find_map(|route| {
        let (_, wrong) = route.wrong_answers().next()?;
        let nvcc = match &route.toolkit {
            Some(toolkit) => format!("{}/bin/nvcc", toolkit.folder),
            None => "nvcc".to_owned(),
        };
        let options = compile::nvcc_options(route.method, table.architecture).join(" ");
        let nvcc = shlex::try_quote(&nvcc).ok()?;
        Some(json!({
            "route": route.to_string(),
            "source": source::reproducer(wrong, seed)?,
            "command": format!("{nvcc} {options} -w reproducer.cu -o reproducer && ./reproducer"),
        }))
    })
}
