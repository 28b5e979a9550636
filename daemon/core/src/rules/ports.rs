//! The InfiniBand and RoCE ports that have been up.

use std::time::Duration;

use super::{
    accepted_links::or_accept,
    findings::{Finding, passing},
    survey::Port,
};
use crate::{
    catalogue::{CheckName, Remedy},
    finding::Blame,
    stored::PortRecord,
    text::counted,
};

/// A switch that reboots takes a link down once or twice.
const FLAPS: u64 = 3;
const FLAP_WINDOW: Duration = Duration::from_secs(600);

/// `None` until a port has been up.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct KnownPorts(pub Option<Vec<PortRecord>>);

impl KnownPorts {
    pub(super) fn remember(&mut self, ports: &[Port], uptime: Duration) {
        let mut newcomers = Vec::from_iter(ports.iter().filter(|port| port.is_active));
        if let Some(known) = &mut self.0 {
            let found = find(known, ports);
            for (known, port) in known.iter_mut().zip(found) {
                if let Some(port) = port {
                    newcomers.retain(|other| *other != port);
                    update(known, port, uptime);
                }
            }
        }
        for port in newcomers {
            let mut known = PortRecord::default();
            update(&mut known, port, uptime);
            self.0.get_or_insert_default().push(known);
        }
    }

    /// Takes the ports as the next survey shows them.
    pub(super) fn accept(&mut self) {
        self.0.iter_mut().for_each(Vec::clear);
    }

    pub(super) fn forget_last_boot(&mut self) {
        for known in self.0.iter_mut().flatten() {
            (known.times_down, known.flapped_at) = (None, None);
        }
    }

    pub(super) fn infiniband(&self, ports: &[Port]) -> Finding {
        let Some(known) = &self.0 else {
            return Finding::Skipped("no port has been up".into());
        };
        let known = with_active(known, ports).filter(|(known, _)| !known.is_ethernet);
        let down = known.clone().filter(|(_, active)| active.is_none());
        let down = Vec::from_iter(down.map(|(known, _)| name(known)));
        if down.is_empty() {
            return Finding::Pass(format!("{} up", counted(known.count(), "port")));
        }
        let or_accept = or_accept(CheckName::Infiniband, None);
        let action = format!("check the cable, the switch and the subnet manager; {or_accept}");
        Finding::Fail(
            format!("no longer up: {}", down.join(" ")),
            passing(Blame::Hardware, Remedy::Inspect, action),
        )
    }

    /// An Ethernet port that is down only warns, since jobs may never have used it.
    pub(super) fn quality(&self, ports: &[Port]) -> Finding {
        let Some(known) = &self.0 else {
            return Finding::Skipped("no port has been up".into());
        };
        let problem = |(known, active): (&PortRecord, Option<&Port>)| {
            let problem = match (active, known.best_gigabits) {
                _ if known.flapped_at.is_some() => "keeps going down".to_owned(),
                (None, _) if known.is_ethernet => "is no longer up".to_owned(),
                (Some(port), Some(best)) => {
                    let rate = port.gigabits.filter(|&rate| rate < best)?;
                    format!("runs at {rate} of its earlier {best} Gb/s")
                }
                _ => return None,
            };
            Some(format!("{} {problem}", name(known)))
        };
        let problems = Vec::from_iter(with_active(known, ports).filter_map(problem));
        if problems.is_empty() {
            return Finding::Pass(format!("{} steady", counted(known.len(), "port")));
        }
        Finding::Warn(format!(
            "{}; check the cable and the switch; {}",
            problems.join(", "),
            or_accept(CheckName::NetworkPorts, None)
        ))
    }
}

fn name(known: &PortRecord) -> String {
    format!("{}/{}", known.adapter, known.number)
}

/// Each known port, with its reading if it is active.
fn with_active<'a>(
    known: &'a [PortRecord],
    ports: &'a [Port],
) -> impl Iterator<Item = (&'a PortRecord, Option<&'a Port>)> + Clone {
    let found = find(known, ports).into_iter();
    known
        .iter()
        .zip(found.map(|port| port.filter(|port| port.is_active)))
}

/// Which of `ports` each known one is; no two are the same. The GUID follows an adapter to another
/// address, and the address a new adapter in the same slot. Names change with drivers and udev
/// rules, so they count only where there is nothing else.
fn find<'a>(known: &[PortRecord], ports: &'a [Port]) -> Vec<Option<&'a Port>> {
    let signs: [fn(&PortRecord, &Port) -> bool; 4] = [
        |known, port| port.guid.is_some() && (&port.guid, port.pci) == (&known.guid, known.pci),
        |known, port| port.guid.is_some() && port.guid == known.guid,
        |known, port| port.pci.is_some() && port.pci == known.pci,
        |known, port| known.guid.is_none() && known.pci.is_none() && port.adapter == known.adapter,
    ];
    let (mut found, mut left) = (vec![None; known.len()], Vec::from_iter(ports));
    for is_same in signs {
        for (known, found) in known
            .iter()
            .zip(&mut found)
            .filter(|(_, found)| found.is_none())
        {
            let place =
                (left.iter()).position(|port| port.number == known.number && is_same(known, port));
            *found = place.map(|place| left.remove(place));
        }
    }
    found
}

fn update(known: &mut PortRecord, port: &Port, uptime: Duration) {
    let age = |time: Duration| uptime.saturating_sub(time);
    known.flapped_at.take_if(|at| age(*at) >= FLAP_WINDOW);
    if let Some(count) = port.times_down {
        let (earlier, then) = *known.times_down.get_or_insert((count, uptime));
        let flaps = count.saturating_sub(earlier) >= FLAPS;
        if flaps {
            known.flapped_at = Some(uptime);
        }
        if flaps || count < earlier || age(then) >= FLAP_WINDOW {
            known.times_down = Some((count, uptime));
        }
    }
    *known = PortRecord {
        adapter: port.adapter.clone(),
        number: port.number.clone(),
        pci: port.pci,
        guid: port.guid.clone(),
        is_ethernet: port.is_ethernet,
        best_gigabits: (port.gigabits.filter(|_| port.is_active)).max(known.best_gigabits),
        ..*known
    };
}
