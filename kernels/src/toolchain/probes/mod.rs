//! The probes: how each one's cases are drawn, and what they must answer.

mod carry;
mod cooperation;
mod floating;
mod integer;
mod math;
mod mersenne;
mod probe;
#[cfg(test)]
mod tests;

pub(super) use math::{CUBLAS, MATRIX_SIDE};
pub(super) use probe::BLOCK;
pub use probe::Probe;

/// Those that are CUDA kernels, family by family.
pub(super) fn kernels() -> impl Iterator<Item = &'static Probe> {
    [
        carry::PROBES,
        integer::ARITHMETIC,
        floating::PROBES,
        math::PROBES,
        cooperation::PROBES,
        integer::SPILL,
        mersenne::PROBES,
    ]
    .into_iter()
    .flatten()
}
