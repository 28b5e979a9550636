//! Reports as one page that needs nothing else: no script, font or picture from elsewhere.
//!
//! maud escapes every string, and `one_line` takes out the marks that would reorder a line.

mod coverage;
mod fleet;
mod maps;
mod node;
mod plot;
mod timeline;
mod toolchain;
mod unit;

use gpunode_core::{finding::Outcome, fleet::Comparison, report::Report, text::one_line};
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::comparison;

const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'";

/// `reports` are the nodes to show in full, and `notes` say which are not.
pub(crate) fn page(found: Option<&Comparison>, reports: &[Report], notes: &[String]) -> String {
    let is_of_one_node =
        |found: &Comparison| found.nodes == 1 && found.missing.is_empty() && reports.len() == 1;
    let notes = html! { @for note in notes { p.note { (one_line(note)) } } };
    let (title, body) = match found {
        Some(found) if !is_of_one_node(found) => (
            comparison::headline(found),
            html! {
                (fleet::overview(found))
                (notes)
                @for report in reports { (node::article(report, &html! {})) }
            },
        ),
        _ => {
            let names = reports.iter().map(|report| one_line(&report.node));
            let among_siblings =
                html! { @if let Some(found) = found { (fleet::within_node(found)) } };
            (
                names.collect::<Vec<_>>().join(", "),
                html! { @for report in reports { (node::article(report, &among_siblings)) } (notes) },
            )
        }
    };
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                meta name="viewport" content="width=device-width, initial-scale=1";
                title { "gpunode: " (title) }
                style { (PreEscaped(include_str!("style.css"))) }
            }
            body {
                (body)
                footer { "Made by gpunode " (env!("CARGO_PKG_VERSION")) ". Times are in UTC." }
            }
        }
    };
    page.into_string()
}

/// A table that scrolls by itself on a narrow screen.
fn table(titles: &[impl AsRef<str>], rows: &Markup) -> Markup {
    html! {
        .scroll {
            table {
                thead { tr { @for title in titles { th { (title.as_ref()) } } } }
                tbody { (rows) }
            }
        }
    }
}

fn badge(outcome: Outcome) -> Markup {
    html! { span.badge.(outcome.word()) { (outcome) } }
}

fn moment(time: jiff::Timestamp) -> String {
    time.strftime("%F %H:%M UTC").to_string()
}
