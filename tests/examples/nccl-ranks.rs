//! `gpunodectl check --json | nccl-ranks RANKS NCCL_DIR HANG_TIMEOUT` runs the `nccl` test with all
//! its ranks on the first GPU, and prints the results. See `tests/gpu/nccl`.

use std::{io, process::ExitCode, sync::Arc, time::Duration};

use anyhow::{Context as _, Result, bail};
use gpunode_core::{burn::Step, catalogue::Test, config::Config, report::Report, run::RunPlan};
use gpunoded::{Context, Stop, modes::worker::serve_if_worker, platform::Machine, testing::nccl};

fn main() -> Result<ExitCode> {
    if let Some(code) = serve_if_worker(&Machine) {
        return Ok(code);
    }
    let [ranks, nccl_dir, hang_timeout] = &Vec::from_iter(std::env::args().skip(1))[..] else {
        bail!("usage: nccl-ranks RANKS NCCL_DIR HANG_TIMEOUT");
    };
    let report: Report = serde_json::from_reader(io::stdin())?;
    let gpus = vec![report.gpus.first().context("there is no GPU")?; ranks.parse()?];
    let mut config = Config::default();
    config.tests.nccl_dir = Some(nccl_dir.into());
    config.tests.hang_timeout = hang_timeout.parse().ok().context("bad timeout")?;
    let step = Step {
        test: Test::Nccl,
        duration: Duration::ZERO,
        complete: true,
        takes_spare_time: false,
    };
    let (context, stop) = (Context::new(Arc::new(Machine), config), Stop::default());
    stop.request_on_signals()?;
    let plan = RunPlan {
        seed: fastrand::u64(..),
        ..RunPlan::default()
    };
    let results = nccl::run(&context, &plan, &gpus, step, &stop);
    println!("{}", serde_json::to_string(&results)?);
    Ok(ExitCode::SUCCESS)
}
