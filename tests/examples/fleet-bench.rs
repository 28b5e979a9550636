//! Prints the reports of a simulated fleet, for `tests/bench/compare`.
//!
//! `fleet-bench NODES [SPREAD-PERCENT [status|diag]]`. In every tenth node GPU 3 computes 8% slower.
//! With the last word, the reports have the checks, tests and size of that command on real GPUs.

#[path = "../tests/fleet/mod.rs"]
mod fleet;

use std::io::{BufWriter, Write, stdout};

use anyhow::{Context, Result, bail};
use gpunode_core::{
    finding::{Check, Subject},
    fleet::wrap,
    gpu::Gpu,
    report::Report,
};

fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let nodes: usize = arguments.next().context("how many nodes?")?.parse()?;
    let mut fleet = fleet::Fleet::new(1);
    if let Some(percent) = arguments.next() {
        fleet.spread = percent.parse::<f64>()? / 100.0;
    }
    let template = template(arguments.next().as_deref())?;
    let mut output = BufWriter::new(stdout().lock());
    for number in 1..=nodes {
        let mut report = fleet.node(number);
        if number % 10 == 0 {
            fleet::alter(&mut report, 3, "tflops", |rate| rate * 0.92);
        }
        fill_in(&mut report, &template);
        writeln!(output, "{}", wrap(&serde_json::to_string(&report)?))?;
    }
    Ok(output.flush()?)
}

fn template(command: Option<&str>) -> Result<Report> {
    let mut real: Report = serde_json::from_str(include_str!("../data/h200-standard.json"))?;
    match command {
        None => real = Report::default(),
        Some("diag") => {}
        Some("status") => real.tests.iter_mut().for_each(|test| {
            test.series.clear();
            test.evidence.clear();
        }),
        Some(other) => bail!("{other:?} is neither status nor diag"),
    }
    Ok(real)
}

fn fill_in(report: &mut Report, template: &Report) {
    let Some(model) = template.gpus.first().map(Gpu::subject) else {
        return;
    };
    let of_node = (template.checks.iter()).filter(|check| check.subject == Subject::NODE);
    report.checks.extend(of_node.cloned());
    for subject in report.gpus.iter().map(Gpu::subject) {
        let checks = (template.checks.iter()).filter(|check| check.subject == model);
        report.checks.extend(checks.map(|check| Check {
            subject: subject.clone(),
            ..check.clone()
        }));
        for mut full in (template.tests.iter())
            .filter(|test| test.subject == model)
            .cloned()
        {
            full.subject = subject.clone();
            let mut own = report.tests.iter_mut();
            if let Some(own) = own.find(|own| own.name == full.name && own.subject == subject) {
                full.metrics.append(&mut own.metrics);
                (full.seconds, full.outcome) = (own.seconds, own.outcome);
                *own = full;
            } else {
                report.tests.push(full);
            }
        }
    }
}
