//! Tells a GPU that is taken from one that is broken. CUDA gives the same errors for both.

use super::Halt;
use crate::gpu::ComputeMode;

/// An idle GPU shows a few MiB in use, and one with a context hundreds.
const CONTEXT_BYTES: u64 = 64 << 20;
/// Where a GPU is shared, others keep us out only by the memory that they take. From here on,
/// `idle-memory` warns if no process has it.
const MUCH_MEMORY: u64 = 1 << 30;

/// What NVML shows of others on a GPU.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Occupancy {
    /// `None` if they cannot be listed.
    pub processes: Option<usize>,
    /// A container does not see the processes of another, but does see their memory.
    pub used_bytes: u64,
    pub mode: Option<ComputeMode>,
}

impl Occupancy {
    /// Where gpunode cannot tell, it takes the GPU for held.
    pub fn is_held(self) -> bool {
        self.processes != Some(0)
            || match self.mode {
                Some(ComputeMode::Default) => self.used_bytes > MUCH_MEMORY,
                Some(ComputeMode::ExclusiveProcess) | None => self.used_bytes > CONTEXT_BYTES,
                Some(ComputeMode::Prohibited) => true,
            }
    }
}

/// What `error`, which may mean busy, does mean. A GPU that still takes work has only refused
/// what gpunode asked for, such as more host memory than the daemon may have.
pub fn explain_refusal(error: &Halt, is_held: bool, may_take_work: bool) -> Halt {
    match (is_held, may_take_work) {
        (true, _) => Halt::Busy(error.to_string()),
        (false, true) => Halt::Broken(format!("{error}, though no other process has the GPU")),
        (false, false) => Halt::Refused(error.to_string()),
    }
}
