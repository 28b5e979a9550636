//! The table of route against probe family.

use std::iter::once;

use gpunode_core::{
    text::one_line,
    toolchain::{Family, RouteResult, RouteTable},
};
use maud::{Markup, html};

use super::{
    table,
    unit::{Unit, alike},
};

pub(super) fn section(units: &[Unit<'_>]) -> Markup {
    let tables = alike(units, RouteTable::of);
    html! {
        @if !tables.is_empty() {
            h2 { "Toolchain" }
            @for (names, routes) in &tables {
                figure.matrix {
                    figcaption {
                        (names) ": cases right by each route, with " (routes.driver_and_architecture())
                    }
                    (grid(routes))
                }
                @for route in &routes.routes { (failure(route)) }
            }
        }
    }
}

fn grid(routes: &RouteTable) -> Markup {
    let ran = |family: &Family| (routes.routes.iter()).any(|route| route.family(*family).is_some());
    let families = Vec::from_iter(Family::ALL.iter().copied().filter(ran));
    let titles = once("Route").chain(families.iter().map(|family| family.word()));
    let rows = html! {
        @for of_toolkit in routes.by_toolkit() {
            @if let Some(toolkit) = &of_toolkit[0].toolkit {
                tr { th.group colspan=(families.len() + 1) { (one_line(&toolkit.to_string())) } }
            }
            @for route in of_toolkit {
                tr {
                    th.wrong[route.failure.is_some()] { (route.method) }
                    @for &family in &families {
                        @match route.family(family) {
                            None => td { "-" },
                            Some(cell) if cell.failed == 0 => td.pass { (cell.passed) },
                            Some(cell) => td.fail { (cell.passed) ", " (cell.failed) " wrong" },
                        }
                    }
                }
            }
        }
    };
    table(&Vec::from_iter(titles), &rows)
}

fn failure(route: &RouteResult) -> Markup {
    html! {
        @if let Some(failure) = &route.failure {
            p.note { (one_line(&format!("{route} failed at {}: {}", failure.stage, failure.message))) }
            @if let Some((_, wrong)) = route.wrong_answers().next() {
                pre {
                    "input     " (one_line(&wrong.input.join(" ")))
                    "\nexpected  " (one_line(&wrong.expected.join(" ")))
                    "\nactual    " (one_line(&wrong.actual.join(" ")))
                }
            }
        }
    }
}
