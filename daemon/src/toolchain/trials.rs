//! Takes every GPU through every route.

use std::{
    collections::BTreeSet,
    num::NonZero,
    path::Path,
    sync::{Mutex, PoisonError},
    thread,
};

use gpunode_core::{
    gpu::Gpu,
    toolchain::{Cause, Failure, Method, Obstacle, RouteResult, RouteTable, Stage, Trial},
};
use gpunode_kernels::toolchain::Code;

use super::{
    compile::{Compile, Compiled},
    probe::Probe,
    scratch,
    toolkits::Installation,
};
use crate::{Context, Stop, reservation};

/// A GPU with its trial, or with one for each MIG instance.
type Card<'a> = (&'a Gpu, Vec<Trial>);

/// One compiler run, whose code serves every GPU of its architecture.
struct Build<'a> {
    installation: &'a Installation,
    task: Compile,
    outcome: Option<Result<Compiled, Obstacle>>,
}

/// The MIG instances to test, or `None` alone for the whole GPU.
pub(super) fn targets(gpu: &Gpu) -> Vec<Option<String>> {
    match &gpu.mig_instances {
        Some(instances) => instances.iter().cloned().map(Some).collect(),
        None => vec![None],
    }
}

pub(super) fn run(
    context: &Context,
    seed: u64,
    gpus: &[Gpu],
    toolkits: Result<Vec<Installation>, Obstacle>,
    stop: &Stop,
) -> Vec<Trial> {
    let mut cards: Vec<Card> = gpus.iter().map(|gpu| (gpu, new_trials(gpu))).collect();
    on_every_gpu(context, &mut cards, stop, |trial, stop| {
        Probe::driver_jit(seed).carry_out(context, trial, stop);
    });
    let outcome = toolkits.and_then(|found| run_toolkits(context, seed, &mut cards, &found, stop));
    let mut trials: Vec<Trial> = cards.into_iter().flat_map(|(_, trials)| trials).collect();
    for trial in &mut trials {
        trial.obstacle = trial.obstacle.take().or(outcome.clone().err());
    }
    trials
}

fn new_trials(gpu: &Gpu) -> Vec<Trial> {
    let in_use = || Obstacle::Interrupted("the GPU is in use".to_owned());
    let new = |instance| Trial {
        subject: gpu.subject(),
        instance,
        model: gpu.name.clone(),
        table: RouteTable::default(),
        obstacle: gpu.busy.then(in_use),
    };
    targets(gpu).into_iter().map(new).collect()
}

/// Does `step` on all the trials that can go on, at once, each with its GPU reserved.
fn on_every_gpu(
    context: &Context,
    cards: &mut [Card],
    stop: &Stop,
    step: impl Fn(&mut Trial, &Stop) + Sync,
) {
    in_parallel(cards, usize::MAX, |(gpu, trials)| {
        let going = trials.iter_mut().filter(|trial| trial.obstacle.is_none());
        let mut going: Vec<&mut Trial> = going.collect();
        if going.is_empty() {
            return;
        }
        let reserved = reservation::with_gpus(context, &[gpu], stop, |stop| {
            in_parallel(&mut going, usize::MAX, |trial| step(trial, stop));
        });
        if let Err(reason) = reserved {
            for trial in going {
                trial.obstacle = Some(Obstacle::Interrupted(reason.clone()));
            }
        }
    });
}

fn in_parallel<T: Send>(items: &mut [T], most: usize, work: impl Fn(&mut T) + Sync) {
    let threads = items.len().min(most);
    let queue = Mutex::new(items.iter_mut());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}

fn run_toolkits(
    context: &Context,
    seed: u64,
    cards: &mut [Card],
    toolkits: &[Installation],
    stop: &Stop,
) -> Result<(), Obstacle> {
    let trials = cards.iter().flat_map(|(_, trials)| trials);
    let going = trials.filter(|trial| trial.obstacle.is_none());
    let tables: Vec<&RouteTable> = going.map(|trial| &trial.table).collect();
    if toolkits.is_empty() || tables.is_empty() {
        return Ok(());
    }
    let scratch = scratch::create(&context.config.toolchain).map_err(Obstacle::Blind)?;
    let mut builds = plan_builds(context, toolkits, &tables, scratch.path());
    let cores = thread::available_parallelism().map_or(1, NonZero::get);
    in_parallel(&mut builds, cores, |build| {
        build.outcome = Some(build.task.supervise(context, stop));
    });
    on_every_gpu(context, cards, stop, |trial, stop| {
        for installation in toolkits {
            let first = trial.table.routes.len();
            let probe = Probe {
                seed,
                toolkit: Some(installation.toolkit.clone()),
                routes: loadable_routes(installation, &builds, trial),
                alone_on: None,
            };
            probe.carry_out(context, trial, stop);
            trial.table.routes[first..].sort_by_key(|route| route.method);
        }
    });
    Ok(())
}

fn plan_builds<'a>(
    context: &Context,
    toolkits: &'a [Installation],
    tables: &[&RouteTable],
    scratch: &Path,
) -> Vec<Build<'a>> {
    let mut builds = Vec::new();
    for installation in toolkits {
        let served = tables.iter();
        let served = served.filter(|table| unusable(installation, table).is_none());
        for architecture in BTreeSet::from_iter(served.map(|table| table.architecture)) {
            for (method, compiler) in installation.compilers() {
                let task = Compile {
                    method,
                    compiler: compiler.to_owned(),
                    architecture,
                    folder: scratch.join(format!("{}-{method}", builds.len())),
                    limit: context.config.toolchain.timeout.0,
                };
                builds.push(Build {
                    installation,
                    task,
                    outcome: None,
                });
            }
        }
    }
    builds
}

/// What rules a whole toolkit out. A driver runs toolkits of its own major version and older ones.
fn unusable(installation: &Installation, table: &RouteTable) -> Option<Failure> {
    if let Some(problem) = &installation.problem {
        return Some(Failure::new(Stage::Compile, Cause::Other, problem));
    }
    let toolkit = installation.toolkit.version.as_ref()?;
    let driver = table.driver_cuda.as_ref()?;
    let message = format!("the driver supports CUDA up to {driver}");
    (toolkit.release().0 > driver.release().0)
        .then(|| Failure::new(Stage::Load, Cause::TooNewForDriver, message))
}

/// The toolkit's routes that have code for this GPU. The others go into its table as failed.
fn loadable_routes(
    installation: &Installation,
    builds: &[Build],
    trial: &mut Trial,
) -> Vec<(Method, Code)> {
    let failed =
        |method, failure| RouteResult::failed(method, Some(installation.toolkit.clone()), failure);
    if let Some(failure) = unusable(installation, &trial.table) {
        let first = installation.compilers().next();
        let method = first.map_or(Method::NvccNative, |(method, _)| method);
        trial.table.routes.push(failed(method, failure));
        return Vec::new();
    }
    let architecture = trial.table.architecture;
    let its_own = builds.iter().filter(|build| {
        build.installation.toolkit == installation.toolkit
            && build.task.architecture == architecture
    });
    let (mut routes, mut knows_the_gpu) = (Vec::new(), true);
    for Build { task, outcome, .. } in its_own {
        match outcome.clone() {
            Some(Ok(Ok(file))) => routes.push((task.method, Code::Compiled(file))),
            Some(Ok(Err(failure))) => {
                knows_the_gpu &= failure.cause != Cause::UnsupportedGpu;
                trial.table.routes.push(failed(task.method, failure));
            }
            Some(Err(obstacle)) => trial.obstacle = trial.obstacle.take().or(Some(obstacle)),
            None => {}
        }
    }
    // A cuBLAS that has no code for this GPU would spend many minutes in the JIT.
    let cublas = installation.cublas.clone().filter(|_| knows_the_gpu);
    routes.extend(cublas.map(|library| (Method::Cublas, Code::Cublas(library))));
    routes
}
