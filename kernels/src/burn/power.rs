//! `power`: the kernel of `tensor`, streaming memory as it multiplies. The load is steady at first.
//! Then the chains of `sm` run between its batches, on a hot GPU, and last the load goes on and off.

use std::{
    thread,
    time::{Duration, SystemTime},
};

use gpunode_core::{burn::Step, text::counted};

use super::{
    device::{Engine, Result},
    load::{Multiplier, Work},
    long_kernel::{Answer, LongKernel},
    memory::{self, Checker, Passes, batch_words},
    pattern::{Pattern, mix},
    sm,
    trial::{Pacer, Trial, size},
};

/// The shares of the test's time after which the chains and the steps begin.
const CHAINS_BEGIN: f64 = 0.7;
const STEPS_BEGIN: f64 = 0.85;
/// So few that the GPU stays hot.
const FAMILIES_PER_BATCH: usize = 4;
const FIRST_BATCH_WORDS: u64 = 1 << 22;
/// The load is on for one of these and off for the next.
const STEP: Duration = Duration::from_millis(250);

/// Also runs `long_kernel` beside itself, lasts at least as long, and gives its answer.
pub(super) fn run(trial: &mut Trial<'_>, long_kernel: Option<Step>) -> Result<Option<Answer>> {
    let (device, mut pattern) = (trial.device, Pattern::random(mix(trial.seed)));
    let (facts, checker) = (device.facts(), Checker::new(device)?);
    let mut multiplier = Multiplier::new(trial, Engine::all_on(facts))?;
    let mut chains = sm::Rounds::new(trial, facts.shared_bytes_beside_spin())?;
    chains.load_all(trial)?;
    let memory = trial.arena()?;
    let length = long_kernel.map(|step| step.duration);
    trial.step.duration = trial.step.duration.max(length.unwrap_or_default());
    let long_kernel = length.map(|length| LongKernel::start(trial, length));
    let long_kernel = long_kernel.transpose()?;
    trial.uncounted(|trial| Passes::new(&checker, memory).replace_with(trial, pattern))?;

    let (total, mut origin, mut streamed, mut steps) = (memory.words(), 0, 0, 0);
    let mut pacer = Pacer::new(FIRST_BATCH_WORDS);
    loop {
        let words = batch_words(pacer.units(), total - origin);
        let span = memory::span(memory, origin, words);
        let (operations, _) = multiplier.run(trial, Work::streaming(facts, span, pattern))?;
        pacer.took(words, trial.credit(operations)?);
        streamed += words;
        origin = (origin + words) % total;
        if origin == 0 {
            pattern = pattern.inverse();
        }
        if trial.time_is_up() {
            break;
        }
        let progress = trial.seconds() / trial.step.duration.as_secs_f64();
        if progress > STEPS_BEGIN {
            // One family meets the fall from full load, and the next the rise from rest.
            chains.next_family(trial, 1)?;
            if rest(trial)? {
                steps += 1;
                chains.next_family(trial, 1)?;
            }
        } else if progress > CHAINS_BEGIN {
            (0..FAMILIES_PER_BATCH).try_for_each(|_| chains.next_family(trial, 1))?;
        }
        trial.start_work()?;
    }
    while chains.finished == 0 {
        chains.next_family(trial, 1)?;
    }

    let tested = 8 * streamed.min(total);
    trial.metric("operations_verified", trial.measured.work);
    trial.metric("bytes_tested", tested as f64);
    trial.metric(
        "gb_per_s",
        16.0 * streamed as f64 / trial.measured.working_seconds / 1e9,
    );
    trial.metric("load_steps", steps as f64);
    trial.measured.families = chains.coverage();
    trial.measured.coverage = format!(
        "every sum, {} of memory and the chains of {} families verified, with {}",
        size(tested),
        trial.measured.families.len(),
        counted(steps, "load step")
    );
    long_kernel.map(|kernel| kernel.wait(trial)).transpose()
}

/// Idles while the load is to be off, and says whether it did. The steps follow the time of day,
/// so that all GPUs of a node take them together and its power supplies feel them.
fn rest(trial: &mut Trial<'_>) -> Result<bool> {
    let off = || {
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        now.as_millis() / STEP.as_millis() % 2 == 1
    };
    let rested = off();
    while off() && !trial.time_is_up() {
        thread::sleep(Duration::from_millis(1));
        trial.pulse()?;
    }
    Ok(rested)
}
