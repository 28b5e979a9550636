//! One node: the verdict and its causes first, then the evidence.

use gpunode_core::{
    evidence::Evidence,
    finding::Outcome,
    gpu::Gpu,
    report::{FaultReport, Report},
    run::TestResult,
    text::one_line,
};
use maud::{Markup, html};
use serde_json::Value;

use super::{
    coverage, maps, moment, node_rates, table, timeline, toolchain,
    unit::{Unit, place},
};
use crate::render::{findings, host, reading};

/// `remarks` follow the faults.
pub(super) fn article(report: &Report, remarks: &Markup) -> Markup {
    let units = Unit::all_of(report);
    html! {
        article {
            header.(report.verdict.word()) {
                h1 { span.verdict { (report.verdict) } " " bdi { (one_line(&report.node)) } }
                p { (one_line(&report.reason)) }
                @if let Some(time) = report.generated { time { (moment(time)) } }
            }
            @for fault in &report.faults { (self::fault(report, fault)) }
            (remarks)
            (gpus(report))
            @for part in host::tables(report) { (cells(&part)) }
            (coverage::matrix(&units))
            (node_rates::section(&units))
            (timeline::section(&units))
            .columns { (maps::sweep(&units)) (maps::sms(&units)) }
            (maps::shmoo(&units))
            (toolchain::section(&units))
            (failures(&units))
            (coverage::tests(&units))
            (coverage::checks(report))
            @if !report.versions.is_empty() {
                h2 { "Versions" }
                dl {
                    @for (part, version) in &report.versions {
                        dt { (one_line(part)) } dd { (one_line(version)) }
                    }
                }
            }
        }
    }
}

fn fault(report: &Report, fault: &FaultReport) -> Markup {
    html! {
        .fault {
            h3 { (one_line(&findings::fault_headline(report, fault))) }
            dl {
                dt { "seen" } dd { (place(report, &fault.subject)) ": " (one_line(&fault.summary)) }
                dt { "blames" } dd { (fault.blame) @if fault.drill { " (a drill)" } }
                @if let Some(time) = fault.since { dt { "since" } dd { (moment(time)) } }
                @for effect in &fault.consequences {
                    dt { "also" } dd { (one_line(&effect.id)) ": " (one_line(&effect.summary)) }
                }
                @if !fault.struck.jobs.is_empty() { dt { "jobs" } dd { (one_line(&fault.struck.to_string())) } }
                dt { "next" } dd { (one_line(&fault.action)) }
                dt { "clears" } dd { (one_line(&fault.clears)) }
            }
        }
    }
}

fn gpus(report: &Report) -> Markup {
    let text = |value: &Option<String>| one_line(&reading(value.as_ref(), ""));
    let row = |gpu: &Gpu| {
        let now = &gpu.readings;
        let repairs = now.remapped_rows_uncorrected.or(now.retired_pages);
        html! {
            tr {
                th { (gpu.index) }
                td { (one_line(&gpu.name)) @if !gpu.present { " " span.badge.fail { "missing" } } }
                td.id { (gpu.pci) }
                td.id { (one_line(&gpu.uuid)) }
                td.id { (text(&gpu.serial)) }
                td.id { (text(&gpu.vbios)) }
                td.tight { (reading(now.power_limit_w.map(f64::round), " W")) }
                td title="Uncorrectable ECC errors since the driver was loaded" {
                    (reading(now.ecc_uncorrected, ""))
                }
                td title="Rows remapped after uncorrectable errors, or retired pages" {
                    (reading(repairs, ""))
                }
            }
        }
    };
    let titles = [
        "GPU", "Model", "PCI", "UUID", "Serial", "VBIOS", "Limit", "ECC", "Remaps",
    ];
    html! {
        @if !report.gpus.is_empty() { (table(&titles, &html! { @for gpu in &report.gpus { (row(gpu)) } })) }
    }
}

fn cells(part: &host::Table) -> Markup {
    let rows =
        html! { @for row in &part.rows { tr { @for cell in row { td { (one_line(cell)) } } } } };
    table(part.titles, &rows)
}

/// What a vendor needs to see each failure again.
fn failures(units: &[Unit<'_>]) -> Markup {
    let failed = |unit: &Unit<'_>| {
        unit.results
            .iter()
            .any(|result| result.outcome == Outcome::Fail)
    };
    let evidence = |result: &TestResult| {
        let is_shown = |name: &str| {
            name.parse().is_ok_and(|name| {
                name == Evidence::Routes
                    || maps::DRAWN.contains(&name)
                    || node_rates::SHOWN.contains(&name)
            })
        };
        html! {
            @for (name, value) in result.evidence.iter().filter(|(name, _)| !is_shown(name)) {
                (fact(name, value))
            }
        }
    };
    html! {
        @if units.iter().any(failed) { h2 { "Evidence of failures" } }
        @for unit in units {
            @for result in unit.results.iter().filter(|result| result.outcome == Outcome::Fail) {
                .fault {
                    h3 { (unit.name) ", " (result.name) ": " (one_line(&result.detail)) }
                    dl {
                        @if let Some(time) = result.finished { dt { "at" } dd { (moment(time)) } }
                        @if let Some(command) = &result.replay {
                            dt { "replay" } dd { code { (one_line(command)) } }
                        }
                        (evidence(result))
                    }
                }
            }
        }
    }
}

fn fact(name: &str, value: &Value) -> Markup {
    let is_empty = value.is_null() || value.as_array().is_some_and(Vec::is_empty);
    html! { @if !is_empty { dt { (one_line(&name.replace('_', " "))) } dd { (described(value)) } } }
}

fn described(value: &Value) -> Markup {
    html! {
        @match value {
            Value::Object(fields) => dl { @for (name, value) in fields { (fact(name, value)) } },
            Value::Array(items) if items.iter().all(Value::is_number) => code { (value) },
            Value::Array(items) => @for item in items { div { (described(item)) } },
            Value::String(text) if text.contains('\n') => details {
                summary { (text.lines().count()) " lines" }
                pre { (text) }
            },
            Value::String(text) => code { (one_line(text)) },
            other => code { (other) },
        }
    }
}
