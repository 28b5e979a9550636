//! Locks a GPU's clocks for `shmoo`, and sees to it that they are unlocked again.
//!
//! The worker that locked them unlocks them, also when its supervisor dies. The supervisor does so
//! again, in case the worker died. If both die, a note in the runtime folder, which like the lock
//! lasts until the next boot, leaves it to the next process.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use gpunode_core::burn::{Clocks, Halt};
use nvml_wrapper::{Device, Nvml, enums::device::GpuLockedClocksSetting, error::NvmlError};
use serde::{Deserialize, Serialize};

use crate::{
    Context, Stop,
    platform::Platform,
    worker::{self, Launch, Link, Task},
};

const NOTE_PREFIX: &str = "locked-clocks-";

/// Holds the clocks until it is dropped.
pub(super) struct Lock<'a>(Device<'a>);

impl<'a> Lock<'a> {
    pub(super) fn new(nvml: Option<&'a Nvml>, gpu: &str, clocks: Clocks) -> Result<Self, Halt> {
        let nvml = nvml.ok_or(Halt::Broken("cannot load NVML".into()))?;
        let lock = || {
            let mut lock = Self(nvml.device_by_uuid(gpu)?);
            if lock.0.supported_memory_clocks()?.len() > 1 {
                match lock
                    .0
                    .set_mem_locked_clocks(clocks.memory_mhz, clocks.memory_mhz)
                {
                    Err(error) if !absent(&error) => return Err(error),
                    _ => {}
                }
            }
            lock.0
                .set_gpu_locked_clocks(GpuLockedClocksSetting::Numeric {
                    min_clock_mhz: clocks.sm_mhz,
                    max_clock_mhz: clocks.sm_mhz,
                })?;
            Ok(lock)
        };
        lock().map_err(|error: NvmlError| {
            Halt::Unsupported(format!("cannot lock the clocks: {error}"))
        })
    }
}

impl Drop for Lock<'_> {
    fn drop(&mut self) {
        // The supervisor tries again, and reports a failure.
        let _ = unlock(&mut self.0);
    }
}

/// Whether this control is not to be had here, so that nothing was locked with it.
fn absent(error: &NvmlError) -> bool {
    matches!(
        error,
        NvmlError::NotSupported | NvmlError::NoPermission | NvmlError::FailedToLoadSymbol(_)
    )
}

fn unlock(gpu: &mut Device<'_>) -> Result<(), NvmlError> {
    let resets = [gpu.reset_gpu_locked_clocks(), gpu.reset_mem_locked_clocks()];
    resets
        .into_iter()
        .filter_map(Result::err)
        .find(|error| !absent(error))
        .map_or(Ok(()), Err)
}

fn supported(gpu: &mut Device<'_>) -> Result<Vec<Clocks>, NvmlError> {
    let mut memory_clocks = gpu.supported_memory_clocks()?;
    // Where the memory clock cannot be set, the grid has the one row at which it runs.
    if memory_clocks.len() > 1 && gpu.reset_mem_locked_clocks().is_err() {
        memory_clocks = Vec::from_iter(memory_clocks.into_iter().max());
    }
    let mut pairs = Vec::new();
    for memory_mhz in memory_clocks {
        let sm_clocks = gpu.supported_graphics_clocks(memory_mhz)?;
        pairs.extend(
            sm_clocks
                .into_iter()
                .map(|sm_mhz| Clocks { memory_mhz, sm_mhz }),
        );
    }
    Ok(pairs)
}

#[derive(Serialize, Deserialize)]
pub(super) enum ClockTask {
    List(String),
    Unlock(String),
}

impl Task for ClockTask {
    const NAME: &str = "clocks";
    type Update = Result<Vec<Clocks>, String>;

    fn run(self, platform: &dyn Platform, link: &Link<Self::Update>) {
        let answer = || {
            let library = platform.nvml_library();
            let nvml = Nvml::builder().lib_path(library.as_os_str()).init()?;
            let mut gpu = nvml.device_by_uuid(self.gpu())?;
            match self {
                Self::List(_) => supported(&mut gpu),
                Self::Unlock(_) => unlock(&mut gpu).map(|()| Vec::new()),
            }
        };
        link.send(&answer().map_err(|error| error.to_string()));
    }
}

impl ClockTask {
    fn gpu(&self) -> &str {
        let (Self::List(gpu) | Self::Unlock(gpu)) = self;
        gpu
    }

    /// No stop cuts it short, since it is brief and unlocking must not be left out.
    fn carry_out(&self, context: &Context) -> Result<Vec<Clocks>, String> {
        let launch = Launch {
            // Not the GPU's own lane, which a stuck test may have closed.
            lane: format!("clocks of {}", self.gpu()),
            silence: context.config.tests.hang_timeout.0,
            environment: Vec::new(),
            account: None,
        };
        let mut answer = None;
        let ending = worker::supervise(context, self, &launch, &Stop::default(), |update| {
            answer = Some(update)
        });
        answer.unwrap_or_else(|| Err(ending.to_string()))
    }
}

pub(super) fn list(context: &Context, gpu: &str) -> Result<Vec<Clocks>, String> {
    ClockTask::List(gpu.into()).carry_out(context)
}

fn note(context: &Context, gpu: &str) -> PathBuf {
    context
        .config
        .paths
        .runtime_dir
        .join(format!("{NOTE_PREFIX}{gpu}"))
}

/// To be called before the first lock. While the file is open, nobody else unlocks the clocks.
pub(super) fn promise_to_restore(context: &Context, gpu: &str) -> io::Result<File> {
    let mut options = File::options();
    let note = options
        .append(true)
        .create(true)
        .mode(0o600)
        .open(note(context, gpu))?;
    note.try_lock()?;
    Ok(note)
}

pub(super) fn restore(context: &Context, gpu: &str) -> Result<(), String> {
    ClockTask::Unlock(gpu.into()).carry_out(context)?;
    fs::remove_file(note(context, gpu)).map_err(|error| error.to_string())
}

/// Unlocks the clocks that a `shmoo` which was killed has left locked.
pub(crate) fn restore_left_locked(context: &Context) {
    let entries = fs::read_dir(&context.config.paths.runtime_dir)
        .into_iter()
        .flatten()
        .flatten();
    for name in entries.filter_map(|entry| entry.file_name().into_string().ok()) {
        if let Some(gpu) = name.strip_prefix(NOTE_PREFIX)
            && let Ok(_abandoned) = promise_to_restore(context, gpu)
            && let Err(error) = restore(context, gpu)
        {
            tracing::warn!("cannot restore the clocks named in {name}: {error}");
        }
    }
}
