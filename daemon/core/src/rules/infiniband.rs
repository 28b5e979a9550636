//! The InfiniBand ports that have been up.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    accepted_links::or_accept,
    findings::{Finding, passing},
};
use crate::{
    catalogue::{CheckName, Remedy},
    finding::Blame,
    text::counted,
};

pub(super) fn judge(
    ports: &BTreeMap<String, bool>,
    were_up: &mut Option<BTreeSet<String>>,
) -> Finding {
    for (port, _) in ports.iter().filter(|(_, active)| **active) {
        were_up.get_or_insert_default().insert(port.clone());
    }
    let Some(were_up) = were_up else {
        return Finding::Skipped("no port has been up".into());
    };
    let down = were_up
        .iter()
        .filter(|port| ports.get(*port) != Some(&true));
    let down: Vec<&str> = down.map(String::as_str).collect();
    if down.is_empty() {
        return Finding::Pass(format!("{} up", counted(were_up.len(), "port")));
    }
    let or_accept = or_accept(CheckName::Infiniband, None);
    let action = format!("check the cable, the switch and the subnet manager; {or_accept}");
    Finding::Fail(
        format!("no longer up: {}", down.join(" ")),
        passing(Blame::Hardware, Remedy::Inspect, action),
    )
}
