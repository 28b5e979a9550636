//! A node that has passed its boot test, and Slurm jobs on it.

use std::ops::Deref;

use gpunode_core::report::Report;
use gpunode_sim::{
    cpu_device::{DeviceFault, Unit},
    stage::{Daemon, eventually},
};
use rustix::process::Signal;
use serde_json::Value;

use crate::{NOBODY, rig::Rig};

pub(crate) const BAD_SM: DeviceFault = DeviceFault::BadSm {
    sm: 1,
    unit: Unit("fp32"),
};

pub(crate) struct Cluster {
    daemon: Option<Daemon>,
    rig: Rig,
}

impl Deref for Cluster {
    type Target = Rig;

    fn deref(&self) -> &Rig {
        &self.rig
    }
}

impl Cluster {
    pub(crate) fn new(gpus: usize, settings: &str) -> Self {
        let rig = Rig::new(gpus);
        let usual = "jobs.boot = { enabled = true, tests = ['quick'] }
            jobs.after-job.enabled = true
            schedule.needs-prolog = false
            scheduler = { gpu-order = 'pci', yield-timeout = '1m' }
            tests = { slow-warn-percent = 99, slow-fail-percent = 99 }";
        rig.drop_in("20-batch", usual).unwrap();
        rig.configure(settings);
        let mut cluster = Self { daemon: None, rig };
        cluster.start();
        cluster.wait_for("the boot test", |report| report.owed.is_empty());
        cluster
    }

    pub(crate) fn start(&mut self) {
        self.daemon = Some(self.rig.start());
    }

    pub(crate) fn stop(&mut self, signal: Signal) {
        self.daemon.take().unwrap().end(signal).unwrap();
    }

    pub(crate) fn restart(&mut self, signal: Signal) {
        self.stop(signal);
        self.start();
    }

    /// The job is `nobody`'s.
    pub(crate) fn start_job(&self, job: &str, gpus: &str) {
        self.start_job_of(NOBODY, job, gpus);
    }

    pub(crate) fn start_job_of(&self, uid: u32, job: &str, gpus: &str) {
        let (user, uid) = (format!("user{uid}"), uid.to_string());
        let variables = [
            ("SLURM_JOB_ID", job),
            ("SLURM_JOB_GPUS", gpus),
            ("SLURM_JOB_UID", &uid),
            ("SLURM_JOB_USER", &user),
        ];
        self.hook_with("slurm-prolog", &variables).exits(0);
    }

    pub(crate) fn end_job(&self, job: &str, status: u32) {
        let variables = [
            ("SLURM_JOB_ID", job),
            ("SLURM_JOB_EXIT_CODE2", &format!("{status}:0")),
        ];
        self.hook_with("slurm-epilog", &variables).exits(0);
    }

    pub(crate) fn job(&self, job: &str, gpus: &str, status: u32) {
        self.start_job(job, gpus);
        self.end_job(job, status);
    }

    /// Whether `gpu` has passed a test by the time that `jobs` returns.
    pub(crate) fn is_tested_by(&self, gpu: usize, jobs: impl FnOnce()) -> bool {
        let last_pass = |report: Report| report.last_passes[gpu].time;
        let before = last_pass(self.status());
        jobs();
        last_pass(self.status()) != before
    }

    /// Waits until the daemon has heard of the job.
    pub(crate) fn trace(&self, job: &str) -> Value {
        let found =
            || Some(self.ctl(&["trace", "--job", job, "--json"])).filter(|run| run.code == 0);
        eventually(found).unwrap().json()
    }

    pub(crate) fn conclusion(&self, job: &str) -> Value {
        self.trace(job)["conclusion"].take()
    }

    #[track_caller]
    pub(crate) fn wait_for_conclusion(&self, job: &str, conclusion: &str) {
        let reached = eventually(|| (self.conclusion(job) == conclusion).then_some(()));
        assert!(reached.is_some(), "{:#}", self.trace(job));
    }
}
