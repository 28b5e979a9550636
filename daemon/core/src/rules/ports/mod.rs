//! InfiniBand and RoCE ports.
//!
//! Each check covers all ports, and names those at fault. A port is held to what `[network]` says,
//! and otherwise to its own past and its siblings.

mod errors;
mod known;
mod limits;
mod settings;
mod speed;
mod state;

pub(super) use known::KnownPorts;
use known::Ports;
pub use settings::NetworkSettings;

use super::{
    findings::{Debounce, Finding, Findings},
    survey::Host,
};
use crate::{catalogue::CheckName, finding::Subject};

type Rule = fn(&Ports<'_>) -> Finding;

const RULES: [(CheckName, Debounce, Rule); 6] = [
    (CheckName::Infiniband, Debounce::Training, state::infiniband),
    (CheckName::NetworkPorts, Debounce::Training, state::all),
    (CheckName::PortRate, Debounce::Training, speed::rate),
    (CheckName::PortFlaps, Debounce::None, errors::flaps),
    (CheckName::PortErrors, Debounce::None, errors::errors),
    (CheckName::AdapterPcie, Debounce::None, speed::pcie),
];

pub(super) fn judge(
    known: &KnownPorts,
    host: &Host,
    settings: &NetworkSettings,
    findings: &mut Findings,
) {
    let ports = (host.ports.as_ref()).map(|ports| known.beside(ports, settings));
    for (name, debounce, rule) in RULES {
        let finding = match &ports {
            None => Finding::unread("the ports", host),
            Some(ports)
                if known.0.is_some()
                    || (name == CheckName::NetworkPorts && ports.are_awaited()) =>
            {
                rule(ports)
            }
            Some(_) => Finding::Skipped("no port has been up".into()),
        };
        findings.add_with(debounce, name, &Subject::NODE, finding);
    }
}
