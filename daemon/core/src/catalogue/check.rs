//! The passive checks.

use super::Part;

macro_rules! checks {
    ($($variant:ident = $word:literal, $part:expr;)+) => {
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
        }
    };
}

checks! {
    GpuCount = "gpu-count", None;
    Gpu = "gpu", Some(Part::Gpu);
    Inventory = "inventory", None;
    Driver = "driver", Some(Part::Gpu);
    DriverVersion = "driver-version", Some(Part::Gpu);
    DeviceNodes = "device-nodes", None;
    Cuda = "cuda", Some(Part::Gpu);
    Headless = "headless", None;
    HeadlessBoot = "headless-boot", None;
    EccUncorrected = "ecc-uncorrected", Some(Part::Memory);
    EccCorrected = "ecc-corrected", Some(Part::Memory);
    RemapPending = "remap-pending", Some(Part::Memory);
    RemapFailed = "remap-failed", Some(Part::Memory);
    RetirementPending = "retirement-pending", Some(Part::Memory);
    RetiredPages = "retired-pages", Some(Part::Memory);
    SramThreshold = "sram-threshold", Some(Part::Gpu);
    RepairPending = "repair-pending", Some(Part::Gpu);
    RecoveryAction = "recovery-action", Some(Part::Gpu);
    Inforom = "inforom", Some(Part::Gpu);
    Temperature = "temperature", Some(Part::Power);
    Slowdown = "slowdown", Some(Part::Power);
    PowerLimit = "power-limit", None;
    PcieSpeed = "pcie-speed", Some(Part::Pcie);
    PcieWidth = "pcie-width", Some(Part::Pcie);
    PcieReplays = "pcie-replays", Some(Part::Pcie);
    Nvlink = "nvlink", Some(Part::Nvlink);
    NvlinkErrors = "nvlink-errors", Some(Part::Nvlink);
    Fabric = "fabric", Some(Part::Nvlink);
    FabricManager = "fabric-manager", None;
    Infiniband = "infiniband", None;
    NetworkPorts = "network-ports", None;
    EccMode = "ecc-mode", None;
    MigMode = "mig-mode", None;
    ComputeMode = "compute-mode", None;
    PersistenceMode = "persistence-mode", None;
    IdleMemory = "idle-memory", None;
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
