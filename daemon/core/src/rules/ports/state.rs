//! Whether the ports are up. One that never has been may be uncabled on purpose.

use super::known::{Ports, name};
use crate::{
    catalogue::{CheckName, Remedy},
    finding::Blame,
    network::{Port, PortState},
    rules::{
        accepted_links::or_accept,
        findings::{Finding, passing},
    },
    stored::PortRecord,
    text::counted,
};

const ACTION: &str = "check the cable, the switch and the subnet manager";

pub(super) fn infiniband(ports: &Ports<'_>) -> Finding {
    let lost = Vec::from_iter(ports.lost().filter(|(known, _)| !known.is_ethernet));
    if lost.is_empty() {
        let up = ports.active().filter(|(known, _)| !known.is_ethernet);
        return Finding::Pass(format!("{} up", counted(up.count(), "port")));
    }
    let action = format!("{ACTION}; {}", or_accept(CheckName::Infiniband, None));
    failure(no_longer_up(&lost), &action)
}

/// The count of all ports, the RoCE ports that were up, and the cabled ones that never came up.
pub(super) fn all(ports: &Ports<'_>) -> Finding {
    let up = ports.active().count();
    // A rate for the ports implies that there is one.
    let expected =
        (ports.settings.expected_ports).unwrap_or(ports.settings.has_expectations().into());
    if up < expected as usize {
        let present = ports.present.iter().filter(|port| !port.is_active());
        let present = present.map(|port| described(&port.name(), Some(port)));
        let vanished = ports.lost().filter(|(_, port)| port.is_none());
        let down =
            Vec::from_iter(present.chain(vanished.map(|(known, _)| described(&name(known), None))));
        let others = match down.is_empty() {
            true => "the node shows no other".into(),
            false => format!("not up: {}", down.join(", ")),
        };
        return failure(
            format!("{up} of {expected} expected ports are up; {others}"),
            &format!("{ACTION}, or correct [network] in the config"),
        );
    }

    let lost = Vec::from_iter(ports.lost().filter(|(known, _)| known.is_ethernet));
    let or_accept = or_accept(CheckName::NetworkPorts, None);
    let action = format!("check the cable and the switch; {or_accept}");
    if lost.iter().any(|(known, _)| ports.is_needed(known)) {
        return failure(no_longer_up(&lost), &action);
    } else if !lost.is_empty() {
        return Finding::Warn(format!("{}; {action}", no_longer_up(&lost)));
    }

    let is_new = |port: &Port| !ports.known.iter().any(|(_, known)| *known == Some(port));
    let waiting =
        (ports.present.iter()).filter(|port| port.state == PortState::Init && is_new(port));
    match Vec::from_iter(waiting.map(|port| port.name())).join(", ") {
        names if names.is_empty() => Finding::Pass(format!("{} up", counted(up, "port"))),
        names => Finding::Warn(format!(
            "cabled, but no subnet manager has set it up: {names}; check the subnet manager, or \
             list the port in network.ignore"
        )),
    }
}

fn failure(detail: String, action: &str) -> Finding {
    Finding::Fail(detail, passing(Blame::Hardware, Remedy::Inspect, action))
}

fn no_longer_up(lost: &[(&PortRecord, Option<&Port>)]) -> String {
    let ports = lost
        .iter()
        .map(|&(known, port)| described(&name(known), port));
    format!("no longer up: {}", Vec::from_iter(ports).join(", "))
}

fn described(name: &str, port: Option<&Port>) -> String {
    let why = match port.map_or(PortState::Missing, |port| port.state) {
        PortState::Init => "no subnet manager",
        PortState::Disabled => "disabled",
        PortState::Missing => "its adapter has gone",
        PortState::Active | PortState::Down => "no link",
    };
    format!("{name} ({why})")
}
