//! `tensor`: our own matrix kernel at the tensor cores' full rate.

use std::{collections::BTreeSet, time::Duration};

use gpunode_core::burn::Halt;

use super::{
    device::{Engine, Result},
    load::{Multiplier, Work},
    trial::{Pacer, Trial},
};

const FIRST_BATCH_ROUNDS: u64 = 1 << 10;

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let mut engines = Engine::all_on(trial.device.facts()).to_vec();
    engines.retain(|&engine| engine != Engine::Scalar);
    if engines.is_empty() {
        return Err(Halt::Unsupported("needs compute capability 7.0".into()));
    }
    let mut multiplier = Multiplier::new(trial, &engines)?;
    let (mut pacer, mut seen) = (Pacer::new(FIRST_BATCH_ROUNDS), BTreeSet::new());
    // With an empty JIT cache, compiling can take longer than a short test was given.
    trial.step.duration += Duration::from_secs_f64(trial.seconds());
    trial.start_work()?;
    while seen.is_empty() || !trial.time_is_up() {
        let rounds = pacer.units().min(u32::MAX.into());
        let (operations, sms) = multiplier.run(trial, Work::products(rounds))?;
        seen.extend(sms);
        pacer.took(rounds, trial.credit(operations)?);
    }
    trial.metric("operations_verified", trial.measured.work);
    trial.measured.coverage = format!(
        "{} SMs agree on every sum of {}",
        seen.len(),
        multiplier.engine.instruction()
    );
    Ok(())
}
