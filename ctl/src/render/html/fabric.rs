//! The result of `diag fabric`: who is to blame, the heat map, and the tests that show it.

use gpunode_core::{fabric::FabricReport, finding::Outcome, fleet::significant, text::one_line};
use maud::{Markup, html};

use super::{heat_map::heat_map, moment, table};
use crate::render::fabric::{all_reduce, headline, method, rows};

const MOST_PAIRS: usize = 200;

pub(super) fn article(report: &FabricReport) -> Markup {
    let tone = match report.outcome {
        Outcome::Pass => "healthy",
        Outcome::Warn => "degraded",
        Outcome::Fail => "drained",
        Outcome::Skipped | Outcome::Unknown => "unknown",
    };
    let findings = html! {
        @for row in rows(report) {
            tr {
                td { span.badge.(row.outcome.word()) { (row.problem) } }
                td.nodes { (row.nodes) }
                td { (row.ports) }
                td { (row.detail) }
            }
        }
    };
    html! {
        article {
            header.(tone) {
                h1 { span.verdict { (report.outcome) } " Fabric: " (headline(report)) }
                time { (moment(report.generated)) }
                p { (method(report)) " " (all_reduce(report)) }
                @if !report.exclude.is_empty() {
                    p { "Leave out with " code { "--exclude=" (one_line(&report.exclude)) } }
                }
            }
            @if !report.findings.is_empty() { (table(&["What", "Node", "Port", "Detail"], &findings)) }
            @if !report.rails.is_empty() {
                h2 { "Each port's rate with its best partner" }
                (heat_map(report))
            }
            (bad_pairs(report))
        }
    }
}

fn bad_pairs(report: &FabricReport) -> Markup {
    let bad = Vec::from_iter(
        report
            .pairs
            .iter()
            .filter_map(|pair| Some((pair, pair.problem?))),
    );
    let rows = html! {
        @for (pair, problem) in bad.iter().take(MOST_PAIRS) {
            tr {
                td { (one_line(&pair.rail)) }
                td { (pair.round) }
                td.tight { (one_line(&pair.nodes.join(" and "))) }
                td { (problem) }
                td { @if let Some(gbps) = pair.gbps { (significant(gbps)) " Gb/s" } (one_line(&pair.detail)) }
            }
        }
    };
    html! {
        @if !bad.is_empty() {
            h2 { (bad.len()) " of " (report.pairs.len()) " tests of a pair went badly" }
            (table(&["Rail", "Round", "Pair", "What", "Detail"], &rows))
            @if bad.len() > MOST_PAIRS { p.note { "The first " (MOST_PAIRS) " are shown; the JSON has all." } }
        }
    }
}
