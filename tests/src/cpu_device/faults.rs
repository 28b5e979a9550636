use std::io;

use gpunode_core::burn::Unit;
use gpunoded::platform::Platform;
use serde::{Deserialize, Serialize};

use crate::node::SimNode;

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
    Hang,
    /// The worker dies when it loads cuBLAS.
    LibraryCrash,
    /// Each kernel's first launch takes a second longer.
    SlowJit,
    NoCublas,
    /// A process that NVML does not show holds most of the memory.
    MemoryTaken,
    /// No fault: compute capability 6.1, with no tensor cores.
    Pascal,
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
                    unit: Unit::Fp32,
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
