//! The rates of a node's own parts: its NUMA nodes and its ports.

use gpunode_core::{
    catalogue::RateMetric,
    evidence::Evidence,
    run::TestResult,
    text::one_line,
    whole_node::{host::NumaRate, rdma::PortRates},
};
use maud::{Markup, html};
use serde::{Deserialize, de::DeserializeOwned};

use super::{table, unit::Unit};
use crate::render::reading;

pub(super) const SHOWN: [Evidence; 2] = [Evidence::NumaNodes, Evidence::Ports];

/// Those of the latest result that has any.
fn rows<T: DeserializeOwned>(units: &[Unit<'_>], name: Evidence) -> Vec<T> {
    let read = |result: &&TestResult| Vec::deserialize(result.evidence.get(name.word())?).ok();
    let mut results = units.iter().flat_map(|unit| &unit.results).rev();
    results.find_map(read).unwrap_or_default()
}

pub(super) fn section(units: &[Unit<'_>]) -> Markup {
    let nodes: Vec<NumaRate> = rows(units, Evidence::NumaNodes);
    let ports: Vec<PortRates> = rows(units, Evidence::Ports);
    let node = |row: &NumaRate| {
        let rate = row.rated.then(|| RateMetric::BYTES.show(row.gb_per_s));
        html! { tr { th { (row.node) } td { (row.cpus) } td { (reading(rate, "")) } } }
    };
    let port = |row: &PortRates| {
        let rates = [
            Some(row.link_gbps.into()),
            row.to_itself_gbps,
            row.with_sibling_gbps,
        ];
        html! {
            tr {
                th { (one_line(&row.port)) }
                @for rate in rates { td { (reading(rate.map(|rate| RateMetric::BITS.show(rate)), "")) } }
            }
        }
    };
    html! {
        @if !nodes.is_empty() {
            h2 { "Host memory" }
            (table(&["NUMA node", "CPUs", "Rate"], &html! { @for row in &nodes { (node(row)) } }))
        }
        @if !ports.is_empty() {
            h2 { "RDMA" }
            (table(&["Port", "Link", "To itself", "With a sibling"], &html! { @for row in &ports { (port(row)) } }))
        }
    }
}
