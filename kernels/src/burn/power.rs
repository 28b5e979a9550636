//! `power`: our own kernel, which loads the tensor cores and the memory at once and needs only the
//! driver. The load is steady at first, and then goes on and off.

use std::{
    thread,
    time::{Duration, SystemTime},
};

use fastrand::Rng;
use gpunode_core::{burn::Mismatch, text::counted};

use super::{
    device::{Device, Kernel, PowerPass, Result, Span, Tally},
    memory::{self, Checker, Passes, batch_words},
    pattern::{Pattern, mix},
    trial::{Allocation, Pacer, Trial, read_words, size},
};

const MEMORY_SHARE: f64 = 0.95;
const STEADY_SHARE: f64 = 0.85;
const FIRST_BATCH_WORDS: u64 = 1 << 22;
/// The load is on for one of these and off for the next.
const STEP: Duration = Duration::from_millis(250);
const LARGEST_OPERAND: i32 = 45;
/// Products for each chunk of memory. They keep both the tensor cores and the memory busy.
const TENSOR_REPEATS: u64 = 16;
const _: () = assert!(
    (LARGEST_OPERAND.pow(2) as u64) * PowerPass::ORDER as u64 * PowerPass::CHUNKS * TENSOR_REPEATS
        < 1 << 24,
    "the sums must stay exact"
);

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (device, mut pattern) = (trial.device, Pattern::random(mix(trial.seed)));
    let (checker, load) = (Checker::new(device)?, Load::new(device, trial.seed)?);
    let memory = Allocation::most(device, MEMORY_SHARE)?;
    trial.uncounted(|trial| Passes::new(&checker, memory.region).replace_with(trial, pattern))?;

    let steps_begin = STEADY_SHARE * trial.step.duration.as_secs_f64();
    let (total, mut origin, mut streamed, mut steps) = (memory.region.words(), 0, 0, 0);
    let mut pacer = Pacer::new(FIRST_BATCH_WORDS);
    loop {
        let words = batch_words(pacer.units(), total - origin);
        let operations = load.pass(memory::span(memory.region, origin, words), pattern, 0)?;
        pacer.took(words, trial.credit(operations)?);
        streamed += words;
        origin = (origin + words) % total;
        if origin == 0 {
            pattern = pattern.inverse();
        }
        if trial.time_is_up() {
            break;
        }
        if trial.seconds() > steps_begin {
            steps += u32::from(rest(trial)?);
        }
    }

    let tested = 8 * streamed.min(total);
    trial.metric("operations_verified", trial.measured.work);
    trial.metric("bytes_tested", tested as f64);
    trial.metric(
        "gb_per_s",
        16.0 * streamed as f64 / trial.measured.working_seconds / 1e9,
    );
    trial.metric("load_steps", steps.into());
    trial.measured.coverage = format!(
        "every sum and {} of memory verified, with {}",
        size(tested),
        counted(steps as usize, "load step")
    );
    Ok(())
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
    trial.start_work()?;
    Ok(rested)
}

/// The kernel's operands, and the signature that every warp must reach.
pub(super) struct Load<'a> {
    device: &'a dyn Device,
    operands: Allocation<'a>,
    tallies: Allocation<'a>,
    repeats: u64,
    signature: u64,
}

impl<'a> Load<'a> {
    pub(super) fn new(device: &'a dyn Device, seed: u64) -> Result<Self> {
        const ORDER: usize = PowerPass::ORDER;
        let repeats = if device.facts().has_tensor_cores() {
            TENSOR_REPEATS
        } else {
            1
        };
        let mut random = Rng::with_seed(seed);
        let integers: Vec<i32> = (0..2 * ORDER * ORDER)
            .map(|_| random.i32(-LARGEST_OPERAND..=LARGEST_OPERAND))
            .collect();
        let (a, b) = integers.split_at(ORDER * ORDER);
        let mut signature = 0u64;
        for (row, column) in a
            .chunks(ORDER)
            .flat_map(|row| b.chunks(ORDER).map(move |column| (row, column)))
        {
            let product: i32 = row.iter().zip(column).map(|(a, b)| a * b).sum();
            let sum = (product * (PowerPass::CHUNKS * repeats) as i32) as f32;
            signature = signature.wrapping_add(mix(sum.to_bits().into()));
        }
        let floats: Vec<f32> = integers.iter().map(|&integer| integer as f32).collect();
        let load = Self {
            device,
            operands: Allocation::holding(device, bytemuck::cast_slice(&floats))?,
            tallies: Allocation::new(device, 2 * Tally::BYTES)?,
            repeats,
            signature,
        };
        // Loads the kernel, so that no timed batch has to.
        let (scratch, pattern) = (load.tallies.region.slice(0, 16), Pattern::random(0));
        device.launch(Kernel::Power(load.kernel(
            memory::span(scratch, 0, 2),
            pattern,
            0,
        )))?;
        Ok(load)
    }

    fn kernel(&self, span: Span, expect: Pattern, upset: u64) -> PowerPass {
        PowerPass {
            span,
            expect,
            operands: self.operands.region.address,
            repeats: self.repeats,
            signature: self.signature,
            upset,
            tallies: self.tallies.region.address,
        }
    }

    /// Inverts `span`, which holds `expect`, and gives the operations that were verified.
    pub(super) fn pass(&self, span: Span, expect: Pattern, upset: u64) -> Result<f64> {
        let (kernel, tallies) = (self.kernel(span, expect, upset), self.tallies.region);
        self.device.fill(tallies, 0)?;
        self.device.launch(Kernel::Power(kernel))?;
        let words = read_words(self.device, tallies)?;
        let arithmetic = Tally::from_words(&words[4..]);
        if arithmetic.wrong > 0 {
            let what = format!(
                "wrong sums in {}, first on SM {}",
                counted(arithmetic.wrong as usize, "warp"),
                arithmetic.index
            );
            let mismatch = Mismatch {
                sm: Some(arithmetic.index as u32),
                ..Mismatch::new(what).bits(self.signature, arithmetic.actual)
            };
            return Err(mismatch.into());
        }
        memory::verify(self.device, span, expect, Tally::from_words(&words))?;
        arithmetic.covers(kernel.warps(), "warps")?;
        Ok(kernel.operations())
    }
}
