//! The simulated node's CPUs. The real ones compute, and their answers can be spoilt.

use std::{cell::Cell, io, time::Duration};

use gpunode_core::{text::numbers_in_list, whole_node::host::Chain};
use gpunode_kernels::host::{chain, pattern};
use gpunoded::{os::clock, platform::Cpus};

use super::SimNode;

thread_local! {
    static CPU: Cell<Option<usize>> = const { Cell::new(None) };
    static NUMA_NODE: Cell<usize> = const { Cell::new(0) };
}

impl SimNode {
    /// Gives the node one socket and NUMA node for each of `lists`, such as `0-3`, and allows all their CPUs.
    pub fn set_numa_nodes(&self, lists: &[&str]) -> io::Result<()> {
        for (node, list) in lists.iter().enumerate() {
            self.write(
                &format!("/sys/devices/system/node/node{node}/cpulist"),
                list,
            )?;
            for (core, cpu) in numbers_in_list(list).into_iter().enumerate() {
                let folder = format!("/sys/devices/system/cpu/cpu{cpu}/topology");
                self.write(&format!("{folder}/physical_package_id"), node)?;
                self.write(&format!("{folder}/core_id"), core)?;
            }
        }
        self.set_cpuset(&lists.join(","))
    }

    pub fn set_cpuset(&self, list: &str) -> io::Result<()> {
        self.write("/sim/cpuset", list)
    }

    /// These CPUs get one bit wrong in floating point.
    pub fn set_bad_cpus(&self, list: &str) -> io::Result<()> {
        self.write("/sim/bad-cpus", list)
    }

    /// The memory of these NUMA nodes flips one bit.
    pub fn set_bad_memory(&self, list: &str) -> io::Result<()> {
        self.write("/sim/bad-memory", list)
    }

    fn lists(&self, path: &str, number: usize) -> bool {
        self.read(path)
            .is_ok_and(|list| numbers_in_list(&list).contains(&number))
    }
}

impl Cpus for SimNode {
    fn allowed_cpus(&self) -> Vec<usize> {
        numbers_in_list(self.read("/sim/cpuset").as_deref().unwrap_or("0-1"))
    }

    fn bind_to_cpu(&self, cpu: usize) -> io::Result<()> {
        CPU.set(Some(cpu));
        Ok(())
    }

    fn bind_to_memory(&self, node: usize) -> io::Result<()> {
        NUMA_NODE.set(node);
        Ok(())
    }

    /// No other process runs on them.
    fn cpu_time(&self) -> Duration {
        clock::now().uptime
    }

    fn uncached_bytes(&self, _: usize) -> usize {
        1 << 16
    }

    fn run_chain(&self, chain: Chain, seed: u64) -> chain::Answer {
        let mut answer = chain::run(chain, seed);
        let is_bad = CPU
            .get()
            .is_some_and(|cpu| self.lists("/sim/bad-cpus", cpu));
        answer[5] ^= u64::from(is_bad && chain == Chain::Float);
        answer
    }

    fn fill(&self, words: &mut [u64], seed: u64) {
        pattern::fill(words, seed);
        if self.lists("/sim/bad-memory", NUMA_NODE.get()) {
            words[words.len() / 2] ^= 1 << 20;
        }
    }
}
