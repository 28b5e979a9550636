//! The rate that a GPU's units could reach at their highest clock. It is shown, never judged by.

use gpunode_core::catalogue::Test;

use super::device::Facts;

/// In the unit of the test's rate, where the architecture is known.
pub(super) fn of(test: Test, facts: &Facts) -> Option<f64> {
    use Test::*;
    // Dense operations per SM and clock on Volta, on the A100's Ampere and on Hopper.
    let per_clock = match test {
        Memory => return Some(facts.memory_bytes_per_second / 1e9).filter(|&peak| peak > 0.0),
        GemmFp64 => [Some(64), Some(128), Some(256)],
        GemmFp32 => [Some(128), Some(128), Some(256)],
        GemmTf32 => [None, Some(1024), Some(2048)],
        GemmBf16 => [None, Some(2048), Some(4096)],
        GemmFp16 | Tensor | Power => [Some(1024), Some(2048), Some(4096)],
        GemmFp8 => [None, None, Some(8192)],
        GemmInt8 => [None, Some(4096), Some(8192)],
        _ => return None,
    };
    let generation = [(7, 0), (8, 0), (9, 0)]
        .iter()
        .position(|&known| known == facts.compute_capability)?;
    Some(f64::from(per_clock[generation]? * facts.sms) * facts.sm_clock_hz / 1e12)
}
