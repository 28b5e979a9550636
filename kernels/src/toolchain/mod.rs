//! Known-answer probes of compilers and the driver's JIT.
//!
//! A probe is a kernel whose inputs arrive at run time, and a reference that computes the same
//! answers on the host by other means. A [`Suite`] asks a loaded [`Program`] for all of them.

mod cublas;
mod device;
mod failure;
pub mod nvrtc;
mod probes;
mod program;
pub mod source;
mod suite;

pub use device::CudaDevice;
pub use probes::Probe;
pub use program::{Code, Device, Program};
pub use suite::Suite;
