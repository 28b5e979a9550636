//! `long-kernel`: one kernel that outlasts a display watchdog, and shows that it never paused.

use gpunode_core::burn::{Halt, Mismatch};

use super::{
    device::{Result, Spin},
    trial::{Allocation, Trial, read_words},
};

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (device, wanted) = (trial.device, trial.step.duration);
    let answer = Allocation::holding(device, &[0; 16])?;
    let spin = Spin {
        nanoseconds: wanted.as_nanos() as u64,
        seed: trial.seed,
        answer: answer.region.address,
    };
    // Loads the kernel, so that the clock times only its run.
    device.spin(
        Spin {
            nanoseconds: 0,
            ..spin
        },
        &mut || true,
    )?;
    device.fill(answer.region, 0)?;
    trial.start_work()?;
    device.spin(spin, &mut || trial.pulse().is_ok())?;

    let answer = read_words(device, answer.region)?;
    let (steps, expected) = (answer[0], state_after(trial.seed, answer[0]));
    if answer[1] != expected {
        return Err(Mismatch::new(format!("wrong state after {steps} steps"))
            .bits(expected, answer[1])
            .into());
    }
    let seconds = trial.credit(steps as f64)?;
    if seconds < 0.95 * wanted.as_secs_f64() {
        return Err(Halt::Broken(format!(
            "the kernel ended by itself after {seconds:.1} s"
        )));
    }
    trial.metric("kernel_seconds", seconds);
    trial.measured.coverage =
        format!("one kernel ran for {seconds:.1} s and gave the right answer");
    Ok(())
}

/// Skips ahead by squaring the step.
fn state_after(mut state: u64, mut steps: u64) -> u64 {
    let (mut multiplier, mut increment) = (Spin::MULTIPLIER, 1u64);
    while steps > 0 {
        if steps % 2 == 1 {
            state = state.wrapping_mul(multiplier).wrapping_add(increment);
        }
        increment = increment.wrapping_mul(multiplier.wrapping_add(1));
        multiplier = multiplier.wrapping_mul(multiplier);
        steps /= 2;
    }
    state
}
