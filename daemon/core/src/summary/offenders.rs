//! The cards and the slots that fail again and again. One slot with several cards points at the slot.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::history::{Fault, NodeHistory};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Offender {
    pub failures: usize,
    /// Serial numbers; a UUID for a card that has none.
    pub cards: BTreeSet<String>,
    /// Each a node and a PCI address.
    pub slots: BTreeSet<String>,
    pub faults: BTreeSet<String>,
}

/// By card, and by slot; each with the most failures first.
pub(super) fn find(nodes: &BTreeMap<String, NodeHistory>) -> (Vec<Offender>, Vec<Offender>) {
    let failures = nodes.iter().flat_map(|(node, history)| {
        history
            .failures()
            .into_iter()
            .map(move |fault| (node.as_str(), fault))
    });
    let mut failures = Vec::from_iter(failures);
    let slots = repeats(&mut failures, |(node, fault)| (*node, fault.slot));
    failures.retain(|(_, fault)| fault.card.is_some());
    (
        repeats(&mut failures, |(_, fault)| fault.card.as_deref()),
        slots,
    )
}

fn repeats<'a, K: Ord>(
    failures: &mut [(&'a str, &'a Fault)],
    key: impl Fn(&(&'a str, &'a Fault)) -> K,
) -> Vec<Offender> {
    failures.sort_by_key(&key);
    let offender = |group: &[(&str, &Fault)]| Offender {
        failures: group.len(),
        cards: group
            .iter()
            .filter_map(|(_, fault)| fault.card.as_deref().map(String::from))
            .collect(),
        slots: group
            .iter()
            .filter_map(|(node, fault)| Some(format!("{node} {}", fault.slot?)))
            .collect(),
        faults: group
            .iter()
            .map(|(_, fault)| fault.name.to_string())
            .collect(),
    };
    let groups = failures.chunk_by(|one, next| key(one) == key(next));
    let mut offenders = Vec::from_iter(groups.filter(|group| group.len() > 1).map(offender));
    offenders.sort_by_key(|offender| std::cmp::Reverse(offender.failures));
    offenders
}
