//! Runs `gpunodectl diag` as a user would, and watches it from outside.

use std::{
    fs::{self, File},
    io::{self, Seek},
    process::Command,
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use gpunode_core::{
    catalogue::{Profile, Selection, Test, tests_in},
    finding::Outcome,
    report::Report,
    run::TestResult,
};
use nvml_wrapper::Nvml;
use rustix::process::{Pid, Signal, kill_process};
use serde::de::DeserializeOwned;

use crate::Arguments;

pub(crate) struct Diag {
    pub report: Report,
    /// From the start of the process, or from its interruption, to its end.
    pub seconds: f64,
    /// The resident MiB of the client and its workers, once a second.
    pub resident: Vec<u64>,
    /// The GPU's power as a share of its limit, ten times a second.
    pub power: Vec<f64>,
}

/// What to do to a run besides timing it.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Treatment {
    None,
    InterruptAfter(Duration),
    NoJitCache,
    MeterPower,
}

impl Diag {
    pub(crate) fn run(arguments: &Arguments, words: &[&str], treatment: Treatment) -> Result<Self> {
        let (mut output, mut remarks) = (tempfile::tempfile()?, tempfile::tempfile()?);
        let mut command = Command::new(&arguments.gpunodectl);
        command
            .args(["diag", "--json", "--gpu", "0"])
            .args(words)
            .stdout(output.try_clone()?)
            // Each run says that it is stand-alone, which would bury the table.
            .stderr(remarks.try_clone()?);
        if treatment == Treatment::NoJitCache {
            command.env("CUDA_CACHE_DISABLE", "1");
        }
        let nvml = (treatment == Treatment::MeterPower)
            .then(Nvml::init)
            .transpose()?;
        let meter = nvml
            .as_ref()
            .map(|nvml| nvml.device_by_index(0))
            .transpose()?;
        let mut start = Instant::now();
        let mut client = command
            .spawn()
            .with_context(|| format!("cannot run {command:?}"))?;
        if let Treatment::InterruptAfter(wait) = treatment {
            thread::sleep(wait);
            kill_process(Pid::from_child(&client), Signal::INT)?;
            start = Instant::now();
        }
        let (mut resident, mut power) = (Vec::new(), Vec::new());
        while client.try_wait()?.is_none() {
            if start.elapsed().as_secs() > resident.len() as u64 {
                resident.push(resident_mib(client.id()));
            }
            if let Some(gpu) = &meter
                && start.elapsed().as_millis() / 100 >= power.len() as u128
            {
                power.push(f64::from(gpu.power_usage()?) / f64::from(gpu.enforced_power_limit()?));
            }
            thread::sleep(Duration::from_millis(2));
        }
        let seconds = start.elapsed().as_secs_f64();

        let (json, remarks) = (contents(&mut output)?, contents(&mut remarks)?);
        if let Some(folder) = &arguments.reports {
            fs::write(
                folder.join(format!("{}.json", words.join("_").replace(' ', ""))),
                &json,
            )?;
        }
        let report = serde_json::from_str(&json)
            .with_context(|| format!("gpunodectl printed no report: {}", remarks.trim()))?;
        Ok(Self {
            report,
            seconds,
            resident,
            power,
        })
    }

    pub(crate) fn alarms(&self) -> impl Iterator<Item = &TestResult> {
        let results = self.report.tests.iter();
        results.filter(|result| result.outcome > Outcome::Pass || result.interrupted)
    }

    /// The resident MiB that each long test of a burn-in gained, once it had set itself up.
    pub(crate) fn growth_within_tests(&self) -> Vec<(Test, i64)> {
        let resident = |second: f64| Some(self.resident.get(second as usize)?.cast_signed());
        let (mut start, mut growth) = (0.0, Vec::new());
        // A report does not list its results in running order.
        let in_order = tests_in(&[Selection::Profile(Profile::BurnIn)]).into_iter();
        for result in in_order.filter_map(|test| self.result(test).ok()) {
            let [early, late] = [0.4, 0.9].map(|share| resident(start + share * result.seconds));
            if let (Some(early), Some(late), 10.0..) = (early, late, result.seconds) {
                growth.push((result.name, late - early));
            }
            start += result.seconds;
        }
        growth
    }

    /// A figure counts only if its run raised no alarm and was not cut short.
    pub(crate) fn passed(self) -> Result<Self> {
        if let Some(alarm) = self.alarms().next() {
            bail!("{} {}: {}", alarm.name, alarm.outcome, alarm.detail);
        }
        ensure!(
            !self.report.tests.is_empty(),
            "nothing ran: {}",
            self.report.reason
        );
        Ok(self)
    }

    pub(crate) fn result(&self, test: Test) -> Result<&TestResult> {
        let result = self.report.tests.iter().find(|result| result.name == test);
        result.with_context(|| format!("no result for {test}"))
    }

    pub(crate) fn evidence<T: DeserializeOwned>(&self, test: Test, name: &str) -> Result<T> {
        let evidence = self.result(test)?.evidence.get(name);
        Ok(T::deserialize(
            evidence.with_context(|| format!("{test} has no {name}"))?,
        )?)
    }

    pub(crate) fn metric(&self, test: Test, name: &str) -> Result<f64> {
        let result = self.result(test)?;
        let metric = result.metrics.get(name).copied();
        metric.with_context(|| format!("{test} has no {name}: {}", result.detail))
    }
}

fn contents(file: &mut File) -> io::Result<String> {
    file.rewind()?;
    io::read_to_string(file)
}

fn resident_mib(client: u32) -> u64 {
    let field = |status: &str, name: &str| -> Option<u64> {
        status
            .split_once(name)?
            .1
            .split_whitespace()
            .next()?
            .parse()
            .ok()
    };
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let kib: u64 = processes
        .filter_map(|process| fs::read_to_string(process.path().join("status")).ok())
        .filter(|status| {
            ["\nPid:", "\nPPid:"]
                .iter()
                .any(|name| field(status, name) == Some(client.into()))
        })
        .filter_map(|status| field(&status, "VmRSS:"))
        .sum();
    kib >> 10
}
