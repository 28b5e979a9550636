//! The tests of the node's own parts, on the simulated node.

#![allow(clippy::unwrap_used)]

mod across;
mod batch_jobs;
mod host;
mod nccl;
mod outputs;
mod rdma;
mod real_verbs;
#[path = "../rig/mod.rs"]
mod rig;

use gpunode_core::{catalogue::Test, report::Report, run::TestResult};
use rig::Rig;

#[track_caller]
fn result_of(report: &Report, test: Test) -> TestResult {
    let found = report.tests.iter().find(|result| result.name == test);
    found
        .unwrap_or_else(|| panic!("no {test} in {report:?}"))
        .clone()
}

impl Rig {
    #[track_caller]
    fn diag(&self, test: Test, exit: i32) -> TestResult {
        let run = self.ctl(&["diag", test.word(), "--json"]).exits(exit);
        result_of(&run.report(), test)
    }
}
