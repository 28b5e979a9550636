//! What each test and check found, what it covered, and what did not run.

use std::{collections::BTreeSet, iter::once};

use gpunode_core::{
    catalogue::Test,
    finding::{Check, Outcome},
    fleet::significant,
    report::Report,
    run::TestResult,
    text::{counted, one_line},
};
use maud::{Markup, html};

use super::{
    badge, moment, short_name, table,
    unit::{Unit, place},
};

/// The run of `test` that says most: the worst, and among equals the latest.
fn telling<'a>(unit: &Unit<'a>, test: Test) -> Option<&'a TestResult> {
    let runs = unit.results.iter().filter(|result| result.name == test);
    runs.max_by_key(|result| result.outcome).copied()
}

/// The tests that `units` have results of: the built-in ones in their order, then the site's own.
fn tests_of<'a>(units: impl IntoIterator<Item = &'a Unit<'a>>) -> BTreeSet<Test> {
    let results = units.into_iter().flat_map(|unit| &unit.results);
    results.map(|result| result.name).collect()
}

/// A cell for each test on each GPU, with its rate if it has one.
pub(super) fn matrix(units: &[Unit<'_>]) -> Markup {
    let gpus = Vec::from_iter(units.iter().filter(|unit| unit.is_gpu()));
    let tests = tests_of(gpus.iter().copied());
    let cell = |result: &TestResult| {
        let rate = result
            .name
            .entry()
            .rate
            .and_then(|metric| result.metrics.get(metric.name));
        html! {
            td.(result.outcome.word()) title=(one_line(&result.detail)) {
                @match (rate, result.outcome) {
                    (Some(&rate), Outcome::Pass) => (significant(rate)),
                    (Some(&rate), Outcome::Warn) => { "warn " small { (significant(rate)) } },
                    (_, Outcome::Skipped) => "skip",
                    (_, outcome) => (outcome),
                }
            }
        }
    };
    let rows = html! {
        tr.units {
            td {}
            @for &test in &tests { td { (test.entry().rate.map_or("", |metric| metric.unit)) } }
        }
        @for unit in &gpus {
            tr {
                th { (unit.name) }
                @for &test in &tests {
                    @if let Some(result) = telling(unit, test) { (cell(result)) } @else { td { "-" } }
                }
            }
        }
    };
    let titles = once("").chain(tests.iter().map(short_name));
    html! {
        @if units.is_empty() {
            p.note { "This report holds no test; " code { "gpunodectl diag standard --json" } " gives one that does." }
        } @else if !tests.is_empty() {
            h2 { "Results" }
            .matrix { (table(&Vec::from_iter(titles), &rows)) }
        }
    }
}

/// Passes of one test share a row. Every other result has its own.
pub(super) fn tests(units: &[Unit<'_>]) -> Markup {
    if units.is_empty() {
        return html! {};
    }
    let runs = |test: Test| {
        let all = units
            .iter()
            .flat_map(|unit| unit.results.iter().map(move |result| (unit, *result)));
        all.filter(move |(_, result)| result.name == test)
    };
    let row = |on: &str, whose: Option<&str>, result: &TestResult| {
        html! {
            tr {
                th { (result.name) }
                td.tight { (on) }
                td { (badge(result.outcome)) }
                td.number title=[result.finished.map(moment)] { (format!("{:.1} s", result.seconds)) }
                td {
                    @if let Some(name) = whose { (name) ": " }
                    (one_line(&result.detail))
                    @if let Some(library) = &result.library { " " small { (one_line(library)) } }
                }
            }
        }
    };
    let rows = html! {
        @for test in tests_of(units) {
            @let (passes, others): (Vec<_>, Vec<_>) =
                runs(test).partition(|(_, result)| result.outcome == Outcome::Pass);
            @for (unit, result) in others { (row(&unit.name, None, result)) }
            @match passes[..] {
                [] => {},
                [(unit, result)] => (row(&unit.name, None, result)),
                [(unit, result), ..] => (row(&counted(passes.len(), "run"), Some(&unit.name), result)),
            }
        }
    };
    let absent = Test::ALL
        .iter()
        .filter(|&&test| runs(test).next().is_none());
    let absent = Vec::from_iter(absent.map(|test| test.word()));
    html! {
        h2 { "Coverage" }
        (table(&["Test", "On", "Result", "Time", "What was verified"], &rows))
        @if !absent.is_empty() { p.note { "Not run: " (absent.join(", ")) "." } }
    }
}

/// Concerns come first, each with a row. Checks that are content share one for each name.
pub(super) fn checks(report: &Report) -> Markup {
    let mut checks = Vec::from_iter(&report.checks);
    checks.sort_by_key(|check| (std::cmp::Reverse(check.outcome), &check.name));
    let alike = |one: &&Check, next: &&Check| {
        (&one.name, one.outcome) == (&next.name, next.outcome) && one.outcome <= Outcome::Pass
    };
    let rows = html! {
        @for group in checks.chunk_by(alike) {
            @let (first, on) = (group[0], place(report, &group[0].subject));
            tr {
                th { (one_line(&first.name)) }
                td.tight { @if group.len() == 1 { (on) } @else { (counted(group.len(), "GPU")) } }
                td { (badge(first.outcome)) }
                td {
                    @if group.iter().any(|check| check.detail != first.detail) { (on) ": " }
                    (one_line(&first.detail))
                }
            }
        }
    };
    html! {
        @if !checks.is_empty() {
            h2 { "Passive checks" }
            (table(&["Check", "On", "Result", "Detail"], &rows))
        }
    }
}
