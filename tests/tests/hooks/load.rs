//! A test that stays on its GPUs until something stops it.

// Each suite uses its own part of this.
#![allow(dead_code)]

use std::{fs, path::Path};

use gpunode_core::report::Report;
use gpunode_sim::stage::eventually;
use rustix::process::{Pid, Signal, kill_process};

use crate::rig::Rig;

/// The process that tests one GPU.
pub(crate) struct Worker(u32);

impl Worker {
    /// Whether it still has its memory, which a process that waits to be reaped has not.
    pub(crate) fn is_there(&self) -> bool {
        let command_line = Path::new("/proc").join(self.0.to_string()).join("cmdline");
        !fs::read(command_line).unwrap_or_default().is_empty()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_raw(self.0 as i32).unwrap(), signal).unwrap();
    }
}

#[track_caller]
pub(crate) fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let met = eventually(|| condition().then_some(()));
    assert!(met.is_some(), "waited in vain for {what}");
}

impl Rig {
    /// Has the daemon start an hour's burn-in on every GPU.
    pub(crate) fn burn(&self) -> Vec<Worker> {
        self.ctl(&["diag", "burn-in", "--duration", "1h", "--detach"])
            .exits(0);
        let gpus = 0..self.node.gpu_count();
        gpus.map(|gpu| self.wait_for_worker(gpu)).collect()
    }

    pub(crate) fn worker(&self, gpu: usize) -> Option<Worker> {
        let last = self.node.device_user(gpu).map(Worker);
        last.filter(Worker::is_there)
    }

    #[track_caller]
    pub(crate) fn wait_for_worker(&self, gpu: usize) -> Worker {
        eventually(|| self.worker(gpu))
            .unwrap_or_else(|| panic!("no test on GPU {gpu}:\n{}", self.daemon_log()))
    }

    /// Waits for the end of the daemon's latest `diag`.
    pub(crate) fn diag_result(&self) -> Report {
        self.ctl(&["diag", "--attach", "--json"]).report()
    }
}
