//! Measures what each kind of survey costs on this machine, its workers included.

use std::{
    fs,
    process::ExitCode,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use gpunode_core::{
    config::Config,
    rules::{Occasion, RuleEngine},
};
use gpunoded::{Context, Stop, modes::worker, observe::survey, os::clock, platform::Machine};

fn main() -> Result<ExitCode> {
    if let Some(exit) = worker::serve_if_worker(&Machine) {
        return Ok(exit);
    }
    let context = Context::new(Arc::new(Machine), Config::default());
    for (occasion, rounds) in [
        (Occasion::Poll, 30),
        (Occasion::Brief, 7),
        (Occasion::Alone, 7),
    ] {
        let mut engine = RuleEngine::default();
        if occasion == Occasion::Poll {
            look(&context, &mut engine, Occasion::Thorough);
        }
        let cpu_before = cpu_time()?;
        let mut times: Vec<Duration> = (0..rounds)
            .map(|_| match occasion {
                Occasion::Poll => look(&context, &mut engine, occasion),
                _ => look(&context, &mut RuleEngine::default(), occasion),
            })
            .collect();
        let cpu = (cpu_time()? - cpu_before) / rounds;
        times.sort();
        println!(
            "{occasion:?}: median {:.0?}, mean CPU {cpu:.0?}, of {rounds}",
            times[times.len() / 2]
        );
    }
    Ok(ExitCode::SUCCESS)
}

fn look(context: &Context, engine: &mut RuleEngine, occasion: Occasion) -> Duration {
    let start = Instant::now();
    let (settings, expected) = (&context.config.monitor, context.config.expected());
    let request = engine.request(occasion, settings, clock::now());
    let survey = survey::take(context, &request, &Stop::default());
    engine.assess(&survey, settings, expected, clock::now());
    start.elapsed()
}

/// User and system time of this process and of the children that it has waited for.
fn cpu_time() -> Result<Duration> {
    let stat = fs::read_to_string("/proc/self/stat")?;
    let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
    let ticks: u64 = fields
        .skip(11)
        .take(4)
        .map(str::parse::<u64>)
        .sum::<Result<_, _>>()?;
    Ok(Duration::from_secs(ticks) / rustix::param::clock_ticks_per_second() as u32)
}
