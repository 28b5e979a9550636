//! Supervises one worker, and retries its fault in a fresh process.

use std::{
    fs::File,
    io::{BufRead, BufReader, Seek, SeekFrom},
    time::Duration,
};

use gpunode_core::{
    burn::{Clocks, Halt, Measurement, Recurrence, Run, Step, Target, Telemetry},
    text::one_line,
};
use rustix::fs::{Mode, OFlags};

use super::{
    progress::Progress,
    task::{Burn, Update},
};
use crate::{
    Context, Stop,
    worker::{self, Ending, Launch, cuda_environment},
};

/// The fault is reported only after its retry, so this bounds the delay of a drain.
pub(super) const LONGEST_RETRY: Duration = Duration::from_secs(60);
const KERNEL_LOG_LINES: usize = 40;

/// Reserved devices, and all that it takes to start a worker on them.
pub(super) struct Attempt<'a> {
    pub context: &'a Context,
    pub progress: &'a Progress<'a>,
    pub targets: &'a [Target<'a>],
    pub seed: u64,
    /// Only `shmoo` locks them.
    pub clocks: Option<Clocks>,
    pub stop: &'a Stop,
}

impl Attempt<'_> {
    /// Runs `steps` in one worker. Gives a run for each step that began, and so at least one.
    pub(super) fn run(&self, steps: &[Step]) -> Vec<Run> {
        let kernel_log = self.follow_kernel_log();
        let mut runs = self.supervise(steps);
        let faulty = |run: &&mut Run| run.measurement.halt.as_ref().is_some_and(Halt::is_fault);
        if let Some(run) = runs.last_mut().filter(faulty) {
            run.recurrence = self.retry(run);
            run.kernel_log = kernel_log.map(driver_messages).unwrap_or_default();
        }
        runs
    }

    fn retry(&self, failed: &Run) -> Recurrence {
        let duration = Duration::from_secs_f64(2.0 * failed.measurement.seconds + 1.0);
        let step = match failed.measurement.halt {
            // The watchdog is a setting, and each time that it fires the driver logs an Xid.
            Some(Halt::Cuda {
                code: Halt::LAUNCH_TIMEOUT,
                ..
            }) => return Recurrence::NotRetried,
            _ => Step {
                duration: duration.min(failed.step.duration).min(LONGEST_RETRY),
                ..failed.step
            },
        };
        let runs = self.supervise(&[step]);
        runs.first().map_or(Recurrence::NotRetried, |retry| {
            Recurrence::shown_by(&retry.measurement)
        })
    }

    fn supervise(&self, steps: &[Step]) -> Vec<Run> {
        let (task, launch) = self.order(steps);
        let mut runs: Vec<Run> = Vec::new();
        let mut telemetry = Telemetry::default();
        let mut loading = false;
        let on_update = |update| match (update, steps.get(runs.len())) {
            (Update::Reading(reading), Some(step)) => {
                self.progress
                    .report(&launch.lane, step.test, reading.sample.seconds);
                telemetry.add(*reading);
            }
            (Update::Measured(measurement), Some(&step)) => {
                runs.push(self.record(step, *measurement, std::mem::take(&mut telemetry)));
            }
            (Update::Loading(now), _) => loading = now,
            (_, None) => {}
        };
        let ending = if self.stop.requested() {
            Ending::Stopped
        } else {
            worker::supervise(self.context, &task, &launch, self.stop, on_update)
        };
        self.progress.forget(&launch.lane);

        let halt = halt_for(&ending, loading);
        let last_halt = runs.last().and_then(|run| run.measurement.halt.as_ref());
        let went_on = matches!(last_halt, None | Some(Halt::Unsupported(_)));
        let already_faulty = last_halt.is_some_and(Halt::is_fault);
        match (steps.get(runs.len()), runs.last_mut()) {
            (Some(&step), _) if went_on => {
                let measurement = Measurement {
                    seconds: telemetry.seconds(),
                    halt: Some(halt),
                    ..Measurement::default()
                };
                runs.push(self.record(step, measurement, telemetry));
            }
            // It got stuck while giving the GPU back.
            (_, Some(last)) if halt.is_fault() && !already_faulty => {
                last.measurement.halt = Some(halt)
            }
            _ => {}
        }
        runs
    }

    fn order(&self, steps: &[Step]) -> (Burn, Launch) {
        let settings = &self.context.config.tests;
        let task = Burn {
            gpus: self
                .targets
                .iter()
                .map(|target| target.gpu.uuid.clone())
                .collect(),
            devices: self
                .targets
                .iter()
                .map(|target| target.uuid().to_owned())
                .collect(),
            steps: steps.to_vec(),
            seed: self.seed,
            clocks: self.clocks,
            cublas_dir: settings.cublas_dir.clone(),
            cuda_home: std::env::var("CUDA_HOME").ok().map(Into::into),
        };
        let launch = Launch {
            lane: task.gpus.join(","),
            silence: settings.hang_timeout.0,
            environment: cuda_environment(&task.devices.join(",")),
            account: None,
        };
        (task, launch)
    }

    fn record(&self, step: Step, measurement: Measurement, telemetry: Telemetry) -> Run {
        Run {
            step,
            seed: self.seed,
            measurement,
            telemetry,
            recurrence: Recurrence::NotRetried,
            kernel_log: Vec::new(),
        }
    }

    /// The kernel log from now on, if this user may read it.
    fn follow_kernel_log(&self) -> Option<File> {
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let path = self.context.platform.path("/dev/kmsg");
        let mut log = File::from(rustix::fs::open(path, flags, Mode::empty()).ok()?);
        log.seek(SeekFrom::End(0)).ok()?;
        Some(log)
    }
}

/// Why a step that gave no measurement ended.
fn halt_for(ending: &Ending, loading: bool) -> Halt {
    match ending {
        Ending::Stopped => Halt::Stopped,
        Ending::Hung(_) | Ending::Unkillable { .. } if loading => {
            Halt::Broken(format!("cannot read the cuBLAS library: {ending}"))
        }
        Ending::Hung(_) => Halt::Hung(ending.to_string()),
        Ending::Unkillable { .. } => Halt::Stuck(ending.to_string()),
        Ending::Finished | Ending::Crashed(_) => Halt::Broken(ending.to_string()),
    }
}

fn driver_messages(log: File) -> Vec<String> {
    BufReader::new(log)
        .lines()
        .map_while(Result::ok)
        .filter(|record| record.contains("NVRM") || record.contains("nvidia"))
        .take(KERNEL_LOG_LINES)
        .map(|record| one_line(&record))
        .collect()
}
