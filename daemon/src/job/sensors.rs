//! NVML inside a test's worker: readings, and whether somebody else has come to the GPU.

use gpunode_core::{burn::Reading, job::Sample};
use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{Clock, EccCounter, MemoryError, TemperatureSensor},
};

/// The GPUs of one worker that NVML answers for.
pub(super) struct Sensors<'a> {
    gpus: Vec<Device<'a>>,
}

impl<'a> Sensors<'a> {
    pub(super) fn new(nvml: Option<&'a Nvml>, uuids: &[String]) -> Self {
        let find = |uuid: &String| nvml?.device_by_uuid(uuid.as_str()).ok();
        Self {
            gpus: uuids.iter().filter_map(find).collect(),
        }
    }

    /// The most processes that compute on any one GPU. They are counted, since their numbers may
    /// belong to another pid namespace.
    pub(super) fn processes(&self) -> Option<usize> {
        let count = |gpu: &Device<'_>| Some(gpu.running_compute_processes().ok()?.len());
        self.gpus.iter().filter_map(count).max()
    }

    /// Empty unless the worker has exactly one GPU.
    pub(super) fn read(&self) -> Reading {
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
