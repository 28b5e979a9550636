//! A simulated GPU node. It replaces only the outermost layer, so the real daemon, client, rules
//! and verification code run on top of it.

pub mod cpu_device;
pub mod cpu_probes;
pub mod node;
pub mod planted_panic;
pub mod stage;
