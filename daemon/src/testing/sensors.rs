//! NVML inside a test's worker: readings, and whether somebody else has come to the GPU.

use gpunode_core::{burn::Reading, run::Sample};
use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor},
};

use crate::platform::Platform;

/// The GPUs of one worker that NVML answers for.
pub(crate) struct Sensors<'a> {
    gpus: Vec<Device<'a>>,
    /// The survey has judged these, and a display server does not keep a GPU from being tested.
    drawing_before: Vec<u32>,
}

pub(crate) fn start_nvml(platform: &dyn Platform) -> Option<Nvml> {
    let library = platform.nvml_library();
    Nvml::builder().lib_path(library.as_os_str()).init().ok()
}

fn drawing(gpu: &Device<'_>) -> impl Iterator<Item = u32> {
    let processes = gpu.running_graphics_processes().unwrap_or_default();
    processes.into_iter().map(|process| process.pid)
}

impl<'a> Sensors<'a> {
    pub(crate) fn new(nvml: Option<&'a Nvml>, uuids: &[String]) -> Self {
        let find = |uuid: &String| nvml?.device_by_uuid(uuid.as_str()).ok();
        Self::of(uuids.iter().filter_map(find).collect())
    }

    /// `gpus` may be MIG instances.
    pub(crate) fn of(gpus: Vec<Device<'a>>) -> Self {
        Self {
            drawing_before: gpus.iter().flat_map(drawing).collect(),
            gpus,
        }
    }

    /// The most processes that compute, or have begun to draw, on any one GPU. They are counted,
    /// since their numbers may belong to another pid namespace.
    pub(crate) fn processes(&self) -> Option<usize> {
        let count = |gpu: &Device<'_>| {
            let computing = gpu.running_compute_processes().ok()?;
            let is_new = |pid: &u32| {
                !self.drawing_before.contains(pid)
                    && computing.iter().all(|process| process.pid != *pid)
            };
            Some(computing.len() + drawing(gpu).filter(is_new).count())
        };
        self.gpus.iter().filter_map(count).max()
    }

    /// The numbers of those processes, for a worker that cannot know how many are its own.
    pub(crate) fn process_ids(&self) -> Vec<u32> {
        let computing = |gpu: &Device<'_>| gpu.running_compute_processes().unwrap_or_default();
        let computing = self.gpus.iter().flat_map(computing);
        let drawing = self.gpus.iter().flat_map(drawing);
        let drawing = drawing.filter(|pid| !self.drawing_before.contains(pid));
        computing
            .map(|process| process.pid)
            .chain(drawing)
            .collect()
    }

    /// Empty unless the worker has exactly one GPU.
    pub(crate) fn read(&self) -> Reading {
        let [gpu] = &self.gpus[..] else {
            return Reading::default();
        };
        let watts = |milliwatts: u32| f64::from(milliwatts) / 1000.0;
        let ecc = |kind| gpu.total_ecc_errors(kind, EccCounter::Volatile).ok();
        Reading {
            sample: Sample {
                temperature_c: gpu.temperature(TemperatureSensor::Gpu).ok(),
                power_w: gpu.power_usage().ok().map(watts),
                sm_clock_mhz: gpu.clock_info(Clock::SM).ok(),
                ..Sample::default()
            },
            power_limit_w: gpu.enforced_power_limit().ok().map(watts),
            clock_reasons: gpu
                .current_throttle_reasons()
                .ok()
                .map(|reasons| reasons.bits()),
            ecc_corrected: ecc(MemoryError::Corrected),
            ecc_uncorrected: ecc(MemoryError::Uncorrected),
            pcie_replays: gpu.pcie_replay_counter().ok().map(u64::from),
            pcie_generation: gpu
                .current_pcie_link_gen()
                .ok()
                .zip(gpu.max_pcie_link_gen().ok()),
            pcie_width: gpu
                .current_pcie_link_width()
                .ok()
                .zip(gpu.max_pcie_link_width().ok()),
        }
    }
}
