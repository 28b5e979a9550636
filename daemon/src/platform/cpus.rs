//! The host's processors and their memory.

use std::{io, time::Duration};

use gpunode_core::whole_node::host::Chain;
use gpunode_kernels::host::{chain, pattern};
use nix::libc;
use rustix::{
    thread::{CpuSet, sched_getaffinity, sched_setaffinity},
    time::{ClockId, clock_gettime},
};

use super::Machine;

/// Each method is about the calling thread.
pub trait Cpus {
    /// Those that its cpuset and its affinity allow.
    fn allowed_cpus(&self) -> Vec<usize>;

    fn bind_to_cpu(&self, cpu: usize) -> io::Result<()>;

    /// The memory that it touches from now on comes from this NUMA node.
    fn bind_to_memory(&self, node: usize) -> io::Result<()>;

    /// How long it has had a CPU.
    fn cpu_time(&self) -> Duration;

    /// A size of buffer for each CPU that is well beyond the caches, if there are `cpus` of them.
    fn uncached_bytes(&self, cpus: usize) -> usize;

    fn run_chain(&self, chain: Chain, seed: u64) -> chain::Answer;

    fn fill(&self, words: &mut [u64], seed: u64);
}

impl Cpus for Machine {
    fn allowed_cpus(&self) -> Vec<usize> {
        let allowed = sched_getaffinity(None).unwrap_or_default();
        (0..CpuSet::MAX_CPU)
            .filter(|&cpu| allowed.is_set(cpu))
            .collect()
    }

    fn bind_to_cpu(&self, cpu: usize) -> io::Result<()> {
        let mut only = CpuSet::new();
        only.set(cpu);
        Ok(sched_setaffinity(None, &only)?)
    }

    #[allow(unsafe_code)]
    fn bind_to_memory(&self, node: usize) -> io::Result<()> {
        let mut mask = vec![0_u64; node / 64 + 1];
        mask[node / 64] = 1 << (node % 64);
        let (mode, bits) = (libc::c_long::from(libc::MPOL_BIND), 64 * mask.len() + 1);
        // SAFETY: the kernel only reads the mask, and one bit fewer than it is told.
        match unsafe { libc::syscall(libc::SYS_set_mempolicy, mode, mask.as_ptr(), bits) } {
            0 => Ok(()),
            _ => Err(io::Error::last_os_error()),
        }
    }

    fn cpu_time(&self) -> Duration {
        clock_gettime(ClockId::ThreadCPUTime)
            .try_into()
            .unwrap_or_default()
    }

    fn uncached_bytes(&self, cpus: usize) -> usize {
        // The largest caches have 12 MiB for a core of two CPUs.
        ((1 << 30) / cpus).max(16 << 20)
    }

    fn run_chain(&self, chain: Chain, seed: u64) -> chain::Answer {
        chain::run(chain, seed)
    }

    fn fill(&self, words: &mut [u64], seed: u64) {
        pattern::fill(words, seed);
    }
}
