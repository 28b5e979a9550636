use std::io;

use gpunode_kernels::burn::chains::Family;
use gpunoded::platform::Platform;
use serde::{Deserialize, Serialize};

use crate::node::SimNode;

/// The name of a family of `sm`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
pub struct Unit(pub &'static str);

impl<'de> Deserialize<'de> for Unit {
    fn deserialize<D: serde::Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let family = Family::named(&String::deserialize(from)?);
        let unknown = || serde::de::Error::custom("there is no such family");
        Ok(Self(family.ok_or_else(unknown)?.name))
    }
}

/// What can be wrong with a CPU device, or unusual about it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum DeviceFault {
    /// This bit is flipped in the same element of every product.
    WrongBit(u32),
    /// The last bit of one element is wrong, but only in products that need rounding.
    WrongRounding,
    AllNan,
    /// One element of every product is never written.
    LostWrite,
    /// Products are never computed where a right answer might still lie.
    SkippedProducts,
    /// No fault: every other row adds its terms in the opposite order.
    NotInvariant,
    BadSm {
        sm: u32,
        unit: Unit,
    },
    /// One result in 2^`rarity` is wrong, of each instruction of the family.
    RarelyWrong {
        sm: u32,
        unit: Unit,
        rarity: u32,
    },
    /// The family is wrong on this SM, but only after the GPU has been under load.
    WrongWhenHot {
        sm: u32,
        unit: Unit,
    },
    /// No fault of the GPU's: every SM gives the same answer in this family, but not the host's.
    Miscompiled(Unit),
    /// No fault of the GPU's: every block gives another answer in this family.
    Race(Unit),
    /// The driver does not load this family's kernels.
    WillNotLoad(Unit),
    /// This family's kernels end in an exception.
    Traps(Unit),
    /// This SM reads one word of each memory pass wrongly.
    Misreads {
        sm: u32,
    },
    /// An FP32 unit is wrong while the SM clock is locked above this.
    UnstableAbove {
        sm_mhz: u32,
    },
    /// The last SM takes no blocks.
    DeadSm,
    /// A bit of the byte at `offset` always reads as one.
    StuckBit {
        offset: u64,
        bit: u32,
    },
    /// Two words near the end of the memory are one.
    AliasedAddress,
    BadCopyToDevice,
    BadCopyFromDevice,
    BadCopyToPeers,
    /// Its copies to other GPUs go through host memory.
    NoPeerAccess,
    /// The memory kernel finds nothing wrong, whatever it reads.
    BlindCheck,
    Slow {
        percent: u32,
    },
    /// All work ends in this error.
    CudaError(u32),
    /// Work ends in error 719 and an Xid, and plants `CannotOpen`.
    Wedges,
    CannotOpen,
    /// It gives no context, with this error.
    NoContext(u32),
    Hang,
    /// The worker dies when it loads cuBLAS.
    LibraryCrash,
    /// Each program takes a second to load.
    SlowJit,
    NoCublas,
    /// A process that NVML does not show holds most of the memory.
    MemoryTaken,
    /// No fault: compute capability 6.1, with no tensor cores.
    Pascal,
    /// No fault: compute capability 10.0, which the kernels have never met.
    Blackwell,
    /// The other faults end with the first worker that meets them.
    Passing,
}

impl SimNode {
    /// Takes effect at once, also in a running test, and lasts until `mend_device` or a new card.
    pub fn plant(&self, gpu: usize, fault: DeviceFault) -> io::Result<()> {
        let mut faults = self.device_faults(gpu);
        faults.push(fault);
        self.write(&self.faults_file(gpu), serde_json::to_string(&faults)?)
    }

    pub fn mend_device(&self, gpu: usize) -> io::Result<()> {
        self.remove(&self.faults_file(gpu))
    }

    pub(super) fn device_faults(&self, gpu: usize) -> Vec<DeviceFault> {
        let planted = std::fs::read(self.path(&self.faults_file(gpu))).ok();
        let planted: Vec<DeviceFault> = planted
            .and_then(|json| serde_json::from_slice(&json).ok())
            .unwrap_or_default();
        let locked_mhz = || {
            self.reading(gpu, "locked-clock")?
                .trim()
                .parse::<u32>()
                .ok()
        };
        let in_effect = |fault| match fault {
            DeviceFault::UnstableAbove { sm_mhz } if locked_mhz() > Some(sm_mhz) => {
                DeviceFault::BadSm {
                    sm: 1,
                    unit: Unit("fp32"),
                }
            }
            other => other,
        };
        planted.into_iter().map(in_effect).collect()
    }

    fn faults_file(&self, gpu: usize) -> String {
        format!(
            "/sim/device-faults/{}",
            self.reading(gpu, "uuid").unwrap_or_default()
        )
    }
}
