//! The passive checks.

use super::Part;

macro_rules! checks {
    ($($variant:ident = $word:literal, $part:expr, $about:literal;)+) => {
        words! {
            /// The checks of the node that gpunode makes by itself.
            pub enum CheckName { $($variant = $word,)+ }
        }

        impl CheckName {
            /// The part of the node's own GPUs that a failure puts in doubt. `None` where the cause
            /// may be a setting, or lie outside the node.
            pub fn part(self) -> Option<Part> {
                match self { $(Self::$variant => $part,)+ }
            }

            /// What it looks at, for people.
            pub fn about(self) -> &'static str {
                match self { $(Self::$variant => $about,)+ }
            }
        }
    };
}

checks! {
    GpuCount = "gpu-count", None,
        "Counts the working GPUs against node.expected-gpus, or against the cards last accepted.";
    Gpu = "gpu", Some(Part::Gpu),
        "Whether a known card is on the bus and answers the driver.";
    Inventory = "inventory", None,
        "Whether the cards, their slots and their VBIOS are those last accepted.";
    Driver = "driver", Some(Part::Gpu),
        "Whether the NVIDIA kernel module is loaded and NVML answers.";
    DriverVersion = "driver-version", Some(Part::Gpu),
        "Whether the loaded module, the module on disk, NVML and libcuda have the same version.";
    DeviceNodes = "device-nodes", None,
        "Whether the files in /dev that CUDA needs exist and are right.";
    Cuda = "cuda", Some(Part::Gpu),
        "Whether an ordinary user can start CUDA and see every GPU.";
    Headless = "headless", None,
        "Whether a display server holds the GPU. Its watchdog would end long kernels.";
    HeadlessBoot = "headless-boot", None,
        "Whether the next boot would start a display manager.";
    EccUncorrected = "ecc-uncorrected", Some(Part::Memory),
        "Looks for new memory errors that ECC could not correct.";
    EccCorrected = "ecc-corrected", Some(Part::Memory),
        "Watches the rate of memory errors that ECC corrected.";
    RemapPending = "remap-pending", Some(Part::Memory),
        "Whether a bad memory row waits for a GPU reset to be replaced.";
    RemapFailed = "remap-failed", Some(Part::Memory),
        "Whether a bad memory row could not be replaced. Such a card is an RMA candidate.";
    RetirementPending = "retirement-pending", Some(Part::Memory),
        "Whether a bad memory page waits for a GPU reset to be retired, on cards before Ampere.";
    RetiredPages = "retired-pages", Some(Part::Memory),
        "Whether so many memory pages are retired that the card is an RMA candidate.";
    SramThreshold = "sram-threshold", Some(Part::Gpu),
        "Whether errors in the chip's own memory have passed NVIDIA's threshold for an RMA.";
    RepairPending = "repair-pending", Some(Part::Gpu),
        "Whether a memory channel or compute unit waits for a GPU reset to be replaced.";
    RecoveryAction = "recovery-action", Some(Part::Gpu),
        "Whether the driver asks for a reset, a reboot or another kind of recovery.";
    Inforom = "inforom", Some(Part::Gpu),
        "Whether the card's record of its memory repairs is intact.";
    Temperature = "temperature", Some(Part::Power),
        "Whether the GPU is so hot that it slows down, or hotter than monitor.temperature-limit-c.";
    Slowdown = "slowdown", Some(Part::Power),
        "Whether the hardware has cut the clocks because of heat or the power supply.";
    PowerLimit = "power-limit", None,
        "Whether the GPU's power limit is below that of the node's other GPUs of its model.";
    PcieSpeed = "pcie-speed", Some(Part::Pcie),
        "Whether the PCIe link runs at its full speed while a job loads the GPU.";
    PcieWidth = "pcie-width", Some(Part::Pcie),
        "Whether the PCIe link has all its lanes.";
    PcieReplays = "pcie-replays", Some(Part::Pcie),
        "Watches the rate of packets that the PCIe link had to send again.";
    Nvlink = "nvlink", Some(Part::Nvlink),
        "Whether as many NVLinks are up as before, and as on equal GPUs.";
    NvlinkErrors = "nvlink-errors", Some(Part::Nvlink),
        "Watches the error counters of each NVLink.";
    Fabric = "fabric", Some(Part::Nvlink),
        "Whether the GPU has joined the NVSwitch fabric, and the fabric is healthy.";
    FabricManager = "fabric-manager", None,
        "Whether the fabric manager runs where the node needs it. Without it CUDA cannot start.";
    Infiniband = "infiniband", None,
        "Whether each InfiniBand port that has been up still is.";
    NetworkPorts = "network-ports", None,
        "Looks for RoCE ports that have gone down, and for ports that are slow or keep going down.";
    EccMode = "ecc-mode", None,
        "Whether ECC is on, or as monitor.expect-ecc says.";
    MigMode = "mig-mode", None,
        "Whether MIG is as monitor.expect-mig says, and has instances if it is on.";
    ComputeMode = "compute-mode", None,
        "Whether the compute mode lets jobs run, or is as monitor.expect-compute-mode says.";
    PersistenceMode = "persistence-mode", None,
        "Whether the driver stays loaded between jobs.";
    IdleMemory = "idle-memory", None,
        "Looks for memory in use on a GPU that has no process.";
}

impl CheckName {
    /// Whether no GPU can be tested while it fails.
    pub(crate) fn stops_cuda(self) -> bool {
        matches!(self, Self::Cuda | Self::FabricManager)
    }
}

words! {
    /// The checks of gpunode's own view of the node. No config turns them off.
    pub enum SelfCheck {
        Poll = "poll",
        KernelLog = "kernel-log",
        BootTest = "boot-test",
        /// A GPU owes a proof that gpunode cannot give.
        Proof = "proof",
        /// A GPU in doubt waits for its test.
        Suspect = "suspect",
        Scheduler = "scheduler",
        Config = "config",
        StateStore = "state-store",
        StateFile = "state-file",
    }
}

/// The warning, and then the fault, of a node that went down under the run of this name. The word
/// is from the released interface.
pub fn host_down_id(run: &str) -> String {
    format!("job-{run}")
}
