//! The process as a worker, and the table of its tasks.

use std::process::ExitCode;

use super::fabric;
use crate::{
    observe::survey,
    platform::Platform,
    testing::{host, nccl, own, rdma, runner, toolchain},
    worker,
};

/// Does a worker's task if this process was started as one. Every `main` calls it first.
pub fn serve_if_worker(platform: &dyn Platform) -> Option<ExitCode> {
    worker::serve_if_worker(
        platform,
        &[
            survey::TASKS,
            runner::TASKS,
            nccl::TASKS,
            host::TASKS,
            rdma::TASKS,
            fabric::TASKS,
            own::TASKS,
            toolchain::TASKS,
        ],
    )
}
