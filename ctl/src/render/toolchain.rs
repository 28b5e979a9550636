//! The table of probe family against route.

use std::iter::once;

use gpunode_core::{
    evidence::Evidence,
    finding::Outcome,
    run::TestResult,
    text::one_line,
    toolchain::{Family, RouteResult, RouteTable},
};

use super::{reading, table};

/// What `diag` prints below its table of tests; empty if no result has such a table. GPUs that
/// gave the same table share it.
pub(crate) fn text(results: &[TestResult]) -> String {
    let mut groups: Vec<(String, Vec<String>)> = Vec::new();
    for result in results {
        let Some(routes) = RouteTable::of(result).filter(|routes| worth_showing(result, routes))
        else {
            continue;
        };
        let body = format!(
            "{}. Cases {}:\n{}{}",
            routes.driver_and_architecture(),
            if result.outcome == Outcome::Pass {
                "checked, all right"
            } else {
                "right, and wrong"
            },
            tables(&routes),
            notes(result, &routes)
        );
        let gpu = result.instance.clone();
        let gpu = gpu.unwrap_or_else(|| reading(result.subject.pci, ""));
        match groups.iter_mut().find(|(other, _)| *other == body) {
            Some((_, gpus)) => gpus.push(gpu),
            None => groups.push((body, vec![gpu])),
        }
    }
    let sections = groups.iter();
    let sections = sections.map(|(body, gpus)| format!("{}: {body}", gpus.join(", ")));
    sections.collect::<Vec<_>>().join("\n")
}

/// A `quick` that passed says enough in its one line.
fn worth_showing(result: &TestResult, routes: &RouteTable) -> bool {
    result.outcome > Outcome::Pass
        || routes.routes.len() > 1
        || result.metrics.get("complete") == Some(&1.0)
}

/// One for each toolkit, with the driver's JIT beside it to compare with.
fn tables(routes: &RouteTable) -> String {
    let mut by_toolkit = routes.by_toolkit();
    let jit = by_toolkit.next().unwrap_or_default();
    let tables: String = by_toolkit
        .map(|routes| {
            let title = reading(routes[0].toolkit.as_ref(), "");
            format!("{}\n{}", one_line(&title), grid(&[jit, routes].concat()))
        })
        .collect();
    if tables.is_empty() { grid(jit) } else { tables }
}

fn grid(routes: &[RouteResult]) -> String {
    let row = |title: &str, cell: &dyn Fn(&RouteResult) -> String| -> Vec<String> {
        once(title.to_owned())
            .chain(routes.iter().map(cell))
            .collect()
    };
    let counts = |route: &RouteResult, family| match route.family(family) {
        None => "-".to_owned(),
        Some(cell) if cell.failed == 0 => cell.passed.to_string(),
        Some(cell) => format!("{}, {} WRONG", cell.passed, cell.failed),
    };
    let families = Family::ALL
        .iter()
        .filter(|&&family| routes.iter().any(|route| route.family(family).is_some()))
        .map(|&family| row(family.word(), &|route| counts(route, family)));
    let stage = |route: &RouteResult| reading(route.failure.as_ref().map(|why| why.stage), "");
    let failed = routes.iter().any(|route| route.failure.is_some());
    table(
        once(row("FAMILY", &|route| route.method.to_string()))
            .chain(families)
            .chain(failed.then(|| row("failed at", &stage))),
    )
}

/// For each failed route, its error or the words of its first wrong answer.
fn notes(result: &TestResult, routes: &RouteTable) -> String {
    let mut notes = String::new();
    for route in &routes.routes {
        let Some(failure) = &route.failure else {
            continue;
        };
        notes += &one_line(&format!("{route}: {}", failure.message));
        notes += "\n";
        if let Some((_, wrong)) = route.wrong_answers().next() {
            notes += &format!(
                "  input     {}\n  expected  {}\n  actual    {}\n",
                wrong.input.join(" "),
                wrong.expected.join(" "),
                wrong.actual.join(" ")
            );
        }
    }
    if result.evidence.contains_key(Evidence::Reproducer.word()) {
        notes +=
            "With --json, evidence.reproducer holds a program that shows this, and its command.\n";
    }
    notes
}
