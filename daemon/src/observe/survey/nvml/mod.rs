//! Reads one GPU through NVML. Any call can block for good, so only workers come here.

mod raw;

use gpunode_core::{
    pci::PciAddress,
    rules::survey::{ComputeMode, GpuFailure, GpuSurvey, Mode, Reading},
};
use nvml_wrapper::{
    Device, Nvml,
    enum_wrappers::device::{
        self as wrapped, Clock, EccCounter, MemoryError, PerformanceState, TemperatureSensor,
        TemperatureThreshold,
    },
    error::NvmlError,
    struct_wrappers::device::ProcessInfo,
};
use nvml_wrapper_sys::bindings::field_id::*;
pub(super) use raw::Library;

/// More than any GPU has.
const MOST_NVLINKS: u32 = 64;
/// Hopper's counters and Blackwell's, for each link.
const LINK_ERROR_FIELDS: [u32; 5] = [
    NVML_FI_DEV_NVLINK_ERROR_DL_REPLAY,
    NVML_FI_DEV_NVLINK_ERROR_DL_RECOVERY,
    NVML_FI_DEV_NVLINK_ERROR_DL_CRC,
    NVML_FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS,
    NVML_FI_DEV_NVLINK_COUNT_EFFECTIVE_ERRORS,
];
/// Older cards' counters, for all links together.
const TOTAL_ERROR_FIELDS: [u32; 4] = [
    NVML_FI_DEV_NVLINK_CRC_FLIT_ERROR_COUNT_TOTAL,
    NVML_FI_DEV_NVLINK_CRC_DATA_ERROR_COUNT_TOTAL,
    NVML_FI_DEV_NVLINK_REPLAY_ERROR_COUNT_TOTAL,
    NVML_FI_DEV_NVLINK_RECOVERY_ERROR_COUNT_TOTAL,
];

pub(super) fn read_gpu(
    nvml: &Nvml,
    pci: PciAddress,
    inforom: bool,
) -> Result<GpuSurvey, GpuFailure> {
    let device = nvml
        .device_by_pci_bus_id(pci.to_string())
        .map_err(failure)?;
    let mut gpu = GpuSurvey {
        uuid: device.uuid().map_err(failure)?,
        name: device.name().map_err(failure)?,
        serial: device.serial().ok(),
        vbios: device.vbios_version().ok(),
        nvml_index: device.index().ok(),
        ..GpuSurvey::default()
    };
    read_mig(&device, &mut gpu);
    // Under MIG, an ordinary user may see only the instances, not the card as a whole.
    let open_to = if gpu.mig_enabled() {
        OpenTo::Root
    } else {
        OpenTo::Anyone
    };
    read_use(&device, open_to, &mut gpu);
    read_memory(&device, open_to, &mut gpu);
    read_links(&device, open_to, &mut gpu);
    read_modes(&device, open_to, &mut gpu);
    gpu.inforom_valid = inforom.then(|| match device.validate_info_rom() {
        Err(NvmlError::CorruptedInfoROM) => Reading::Value(false),
        other => OpenTo::Root.reading(other.map(|()| true)),
    });
    // NVML keeps a card's identity, so only a live reading shows that it is still there. It comes
    // last, in case the card went while the others were taken.
    gpu.temperature_c = match device.temperature(TemperatureSensor::Gpu) {
        Err(error) if !is_unsupported(&error) && !matches!(error, NvmlError::NoPermission) => {
            return Err(failure(error));
        }
        other => OpenTo::Anyone.reading(other),
    };
    Ok(gpu)
}

fn read_use(device: &Device, open_to: OpenTo, gpu: &mut GpuSurvey) {
    let pids = |processes: Vec<ProcessInfo>| processes.iter().map(|process| process.pid).collect();
    let watts = |milliwatts| f64::from(milliwatts) / 1000.0;
    gpu.compute_processes = open_to.reading(device.running_compute_processes().map(pids));
    gpu.graphics_processes = open_to.reading(device.running_graphics_processes().map(pids));
    gpu.display_active = open_to.reading(device.is_display_active());
    gpu.slowdown_temperature_c = (device
        .temperature_threshold(TemperatureThreshold::Slowdown)
        .ok())
    // Newer cards may state it as a margin, which is near or below zero.
    .filter(|degrees| (50..150).contains(degrees));
    gpu.clock_reasons = open_to.reading(
        device
            .current_throttle_reasons()
            .map(|reasons| reasons.bits()),
    );
    gpu.power_w = device.power_usage().map(watts).ok();
    gpu.power_limit_w = device.enforced_power_limit().map(watts).ok();
    gpu.sm_clock_mhz = device.clock_info(Clock::SM).ok();
    gpu.dozing = device.performance_state().is_ok_and(|state| {
        !matches!(
            state,
            PerformanceState::Zero | PerformanceState::One | PerformanceState::Two
        )
    });
}

fn read_memory(device: &Device, open_to: OpenTo, gpu: &mut GpuSurvey) {
    let memory = device.memory_info();
    gpu.memory_total_bytes = memory.as_ref().map(|memory| memory.total).ok();
    gpu.memory_used_bytes = open_to.reading(memory.map(|memory| memory.used));
    let errors = |kind| open_to.reading(device.total_ecc_errors(kind, EccCounter::Volatile));
    gpu.ecc_corrected = errors(MemoryError::Corrected);
    gpu.ecc_uncorrected = errors(MemoryError::Uncorrected);
    gpu.remapped_rows = open_to.reading(raw::remapped_rows(device));
    // A card does one or the other.
    if gpu.remapped_rows == Reading::Unsupported {
        let fields = [(NVML_FI_DEV_RETIRED_SBE, 0), (NVML_FI_DEV_RETIRED_DBE, 0)];
        gpu.retired_pages = open_to.reading(raw::sum_of_fields(device, fields));
        gpu.retirement_pending = open_to.reading(device.are_pages_pending_retired());
    }
    gpu.sram_threshold_exceeded = OpenTo::Root.reading(raw::sram_threshold_exceeded(device));
    gpu.repair_pending = OpenTo::Root.reading(raw::repair_pending(device));
    gpu.recovery_action = open_to.reading(raw::sum_of_fields(
        device,
        [(NVML_FI_DEV_GET_GPU_RECOVERY_ACTION, 0)],
    ));
}

fn read_links(device: &Device, open_to: OpenTo, gpu: &mut GpuSurvey) {
    gpu.pcie_width = open_to.reading(device.current_pcie_link_width());
    gpu.pcie_max_width = device.max_pcie_link_width().ok();
    gpu.pcie_replays = open_to.reading(device.pcie_replay_counter().map(u64::from));
    gpu.fabric = open_to.reading(raw::fabric(device));
    let links = active_nvlinks(device);
    if let Ok(links @ [_, ..]) = links.as_deref() {
        let each = links
            .iter()
            .flat_map(|&link| LINK_ERROR_FIELDS.map(|field| (field, link)));
        let totals = |_| raw::sum_of_fields(device, TOTAL_ERROR_FIELDS.map(|field| (field, 0)));
        gpu.nvlink_errors = OpenTo::Root.reading(raw::sum_of_fields(device, each).or_else(totals));
    }
    gpu.nvlinks_active = open_to.reading(links.map(|links| links.len() as u32));
}

/// A link that is not wired may be "not supported" among others that work.
fn active_nvlinks(device: &Device) -> Result<Vec<u32>, NvmlError> {
    let mut active = None;
    for link in 0..MOST_NVLINKS {
        match device.link_wrapper_for(link).is_active() {
            Ok(up) => active
                .get_or_insert_with(Vec::new)
                .extend(up.then_some(link)),
            Err(NvmlError::InvalidArg) => break,
            Err(error) if is_unsupported(&error) => {}
            Err(error) => return Err(error),
        }
    }
    active.ok_or(NvmlError::NotSupported)
}

fn read_mig(device: &Device, gpu: &mut GpuSurvey) {
    gpu.mig_mode = OpenTo::Anyone.reading(device.mig_mode().map(|mode| Mode {
        current: mode.current != 0,
        pending: mode.pending != 0,
    }));
    if gpu.mig_enabled() {
        gpu.mig_instances = (0..device.mig_device_count().unwrap_or(0))
            .filter_map(|index| device.mig_device_by_index(index).ok()?.uuid().ok())
            .collect();
    }
}

fn read_modes(device: &Device, open_to: OpenTo, gpu: &mut GpuSurvey) {
    gpu.ecc_mode = open_to.reading(device.is_ecc_enabled().map(|mode| Mode {
        current: mode.currently_enabled,
        pending: mode.pending_enabled,
    }));
    gpu.compute_mode = open_to.reading(device.compute_mode().map(|mode| match mode {
        wrapped::ComputeMode::Default => ComputeMode::Default,
        wrapped::ComputeMode::Prohibited => ComputeMode::Prohibited,
        _ => ComputeMode::ExclusiveProcess,
    }));
    gpu.persistence_mode = open_to.reading(device.is_in_persistent_mode());
}

/// Whether this card or driver simply has no such reading.
fn is_unsupported(error: &NvmlError) -> bool {
    const OLDER_STRUCT: u32 = 25;
    const DEPRECATED: u32 = 26;
    matches!(
        error,
        NvmlError::NotSupported
            | NvmlError::InvalidArg
            | NvmlError::FunctionNotFound
            | NvmlError::FailedToLoadSymbol(_)
            | NvmlError::VgpuEccNotSupported
            | NvmlError::UnexpectedVariant(OLDER_STRUCT | DEPRECATED)
    )
}

/// Who may take a reading. A refusal of one that is open to anyone leaves gpunode blind.
#[derive(Clone, Copy, PartialEq)]
enum OpenTo {
    Anyone,
    /// nvml.h says so of the SRAM status. The InfoROM, repairs and NVLink's error counters are
    /// given the benefit of the doubt.
    Root,
}

impl OpenTo {
    fn reading<T>(self, answer: Result<T, NvmlError>) -> Reading<T> {
        match answer {
            Ok(value) => Reading::Value(value),
            Err(NvmlError::NoPermission) if self == Self::Root => Reading::RootOnly,
            Err(error) if is_unsupported(&error) => Reading::Unsupported,
            Err(error) => Reading::Failed(error.to_string()),
        }
    }
}

fn failure(error: NvmlError) -> GpuFailure {
    match error {
        NvmlError::GpuLost => GpuFailure::Lost,
        NvmlError::ResetRequired => GpuFailure::NeedsReset,
        other => GpuFailure::Other(other.to_string()),
    }
}
