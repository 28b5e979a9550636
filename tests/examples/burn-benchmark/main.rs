//! Measures the burn-in on this machine's first GPU, each figure beside its reference.

mod client;
mod reference;
mod rows;
mod table;

use std::{fs, path::PathBuf, process::ExitCode};

use anyhow::Result;
use clap::{Parser, ValueEnum};
use gpunode_core::time::Period;

#[derive(Parser)]
struct Arguments {
    /// The release build of gpunodectl
    #[arg(long, default_value = "target/release/gpunodectl")]
    gpunodectl: PathBuf,
    /// The gpu_burn program, with its compare.fatbin beside it
    #[arg(long)]
    gpu_burn: Option<PathBuf>,
    /// The cuda_memtest program
    #[arg(long)]
    cuda_memtest: Option<PathBuf>,
    /// The rows to measure [default: all]
    #[arg(long, value_delimiter = ',')]
    rows: Vec<Row>,
    /// The length of the burn-in
    #[arg(long, default_value = "5m")]
    burn_in: Period,
    /// How many runs of quick to time and to watch for false alarms, each with its own seed
    #[arg(long, default_value_t = 150, value_parser = clap::value_parser!(u32).range(1..))]
    quick_runs: u32,
    /// The length of each matrix product's run, and of each of its references
    #[arg(long, default_value = "2s")]
    gemm: Period,
    /// A folder for the JSON of every report
    #[arg(long)]
    reports: Option<PathBuf>,
    /// Measure one reference and print it. It gets its own process, or diag would find the GPU busy
    #[arg(long, hide = true)]
    reference: Option<String>,
}

/// In the order in which they run.
#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Row {
    Quick,
    Standard,
    Stop,
    Memory,
    Gemm,
    Tensor,
    Sweep,
    Minute,
    BurnIn,
    Power,
    GpuBurn,
}

fn main() -> Result<ExitCode> {
    let arguments = Arguments::parse();
    if let Some(order) = &arguments.reference {
        reference::serve(order)?;
        return Ok(ExitCode::SUCCESS);
    }
    if let Some(folder) = &arguments.reports {
        fs::create_dir_all(folder)?;
    }
    let mut benchmark = rows::Benchmark::new(&arguments);
    for &row in Row::value_variants() {
        if arguments.rows.is_empty() || arguments.rows.contains(&row) {
            benchmark.measure(row);
        }
    }
    Ok(ExitCode::from(u8::from(benchmark.table.missed > 0)))
}
