//! Takes every GPU through every route.

use gpunode_core::{
    gpu::Gpu,
    run::TestResult,
    toolchain::{Obstacle, RouteTable, Trial, wrong_through_driver},
};

use super::{HeadStart, builds::Builds, probe::Probe};
use crate::{Context, Stop, os::threads::in_parallel, testing::reservation};

/// A GPU with its trial, or with one for each MIG instance.
type Card<'a> = (&'a Gpu, Vec<Trial>);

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
    HeadStart { builds, mut tables }: HeadStart,
    on_failure: &(dyn Fn(TestResult) + Sync),
    stop: &Stop,
) -> Vec<Trial> {
    let mut cards: Vec<Card> = gpus.iter().map(|gpu| (gpu, new_trials(gpu))).collect();
    for (gpu, trials) in &mut cards {
        for trial in trials {
            let device = trial.instance.as_ref().unwrap_or(&gpu.uuid);
            trial.table = tables.remove(device).unwrap_or_default();
        }
    }
    let untried = |trial: &Trial| trial.table.routes.is_empty();
    on_every_gpu(context, &mut cards, untried, stop, |trial, stop| {
        Probe::driver_jit(seed).carry_out(context, trial, stop);
        wrong_through_driver(trial).into_iter().for_each(on_failure);
    });
    let outcome = builds.and_then(|builds| run_toolkits(context, seed, &mut cards, builds, stop));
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

/// Does `step` on all the `wanted` trials that can go on, at once, each with its GPU reserved.
fn on_every_gpu(
    context: &Context,
    cards: &mut [Card],
    wanted: impl Fn(&Trial) -> bool + Sync,
    stop: &Stop,
    step: impl Fn(&mut Trial, &Stop) + Sync,
) {
    in_parallel(cards, usize::MAX, |(gpu, trials)| {
        let going = trials
            .iter_mut()
            .filter(|trial| trial.obstacle.is_none() && wanted(trial));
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

fn run_toolkits(
    context: &Context,
    seed: u64,
    cards: &mut [Card],
    mut builds: Builds,
    stop: &Stop,
) -> Result<(), Obstacle> {
    let trials = cards.iter().flat_map(|(_, trials)| trials);
    let going = trials.filter(|trial| trial.obstacle.is_none());
    let tables: Vec<&RouteTable> = going.map(|trial| &trial.table).collect();
    builds.compile_for(context, &tables, stop)?;
    let has_toolkits = |_: &Trial| !builds.toolkits.is_empty();
    on_every_gpu(context, cards, has_toolkits, stop, |trial, stop| {
        for installation in &builds.toolkits {
            let first = trial.table.routes.len();
            let probe = Probe {
                seed,
                toolkit: Some(installation.toolkit.clone()),
                routes: builds.loadable_routes(installation, trial),
                alone_on: None,
            };
            probe.carry_out(context, trial, stop);
            trial.table.routes[first..].sort_by_key(|route| route.method);
        }
    });
    Ok(())
}
