//! `long-kernel`: one kernel that outlasts a display watchdog, and shows that it never paused.

use std::{thread, time::Duration};

use gpunode_core::burn::{Halt, Mismatch};

use super::{
    device::{Device, Program, Result, Spin},
    trial::{Allocation, Trial, read_words},
};

/// What the kernel left when it ended.
pub(super) struct Answer {
    steps: u64,
    state: u64,
    seconds: f64,
}

/// Judges the answer of a kernel that ran beside another test, or else runs one.
pub(super) fn run(trial: &mut Trial<'_>, earlier: Option<Answer>) -> Result<()> {
    let (wanted, beside) = (trial.step.duration, earlier.is_some());
    let Answer {
        steps,
        state,
        seconds,
    } = match earlier {
        Some(answer) => answer,
        None => LongKernel::start(trial, wanted)?.wait(trial)?,
    };
    let expected = state_after(trial.seed, steps);
    if state != expected {
        return Err(Mismatch::new(format!("wrong state after {steps} steps"))
            .bits(expected, state)
            .into());
    }
    if seconds < 0.95 * wanted.as_secs_f64() {
        return Err(Halt::Broken(format!(
            "the kernel ended by itself after {seconds:.1} s"
        )));
    }
    trial.measured.work = steps as f64;
    trial.metric("kernel_seconds", seconds);
    let company = if beside { " beside the power test" } else { "" };
    trial.measured.coverage =
        format!("one kernel ran for {seconds:.1} s{company} and gave the right answer");
    Ok(())
}

/// The running kernel. Dropping this ends it.
pub(super) struct LongKernel<'a> {
    device: &'a dyn Device,
    answer: Allocation<'a>,
    /// On the trial's clock. Past this the kernel is stuck, and then the wait must be silent.
    overdue: f64,
}

impl<'a> LongKernel<'a> {
    pub(super) fn start(trial: &Trial<'a>, length: Duration) -> Result<Self> {
        let device = trial.device;
        device.load(Program::Spin)?;
        let answer = Allocation::holding(device, &[0; Spin::ANSWER_BYTES as usize])?;
        device.synchronize()?;
        device.start_spin(Spin {
            nanoseconds: length.as_nanos() as u64,
            seed: trial.seed,
            answer: answer.region.address,
        })?;
        Ok(Self {
            device,
            answer,
            overdue: trial.seconds() + 2.0 * length.as_secs_f64(),
        })
    }

    pub(super) fn wait(self, trial: &Trial<'_>) -> Result<Answer> {
        while self.device.is_spinning() && trial.seconds() < self.overdue {
            trial.pulse()?;
            thread::sleep(Duration::from_millis(5));
        }
        self.device.end_spin()?;
        let words = read_words(self.device, self.answer.region)?;
        Ok(Answer {
            steps: words[0],
            state: words[1],
            seconds: words[2] as f64 / 1e9,
        })
    }
}

impl Drop for LongKernel<'_> {
    fn drop(&mut self) {
        // An error here is one that has ended the test already.
        let _ = self.device.end_spin();
    }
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
