//! How fast each of a port's counters may rise, and the tally of how fast it has.
//!
//! The limits and widths are those of NVSentinel's NIC health monitor, but for that of `link_downed`.

use std::time::Duration;

use crate::{
    catalogue::CheckName,
    network::{LinkLayer, Port, PortCounter},
    rules::counters::Limit,
    stored::PortRecord,
    time::Period,
};

/// What a rise shows.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sign {
    /// It drains, if the site needs the port.
    BrokenLink,
    NoisyLink,
    /// A program's bug, a dead peer or congestion raises it too.
    Traffic,
}

pub(super) struct Rule {
    pub limit: Limit,
    pub sign: Sign,
    /// A narrow counter stops here.
    pub most: u64,
}

pub(super) fn rule(counter: PortCounter) -> Rule {
    use {PortCounter::*, Sign::*};
    let (count, minutes, sign, bits) = match counter {
        // A switch that reboots takes a link down once or twice.
        LinkDowned => (3, 10, BrokenLink, 8),
        SymbolErrors => (121, 60, BrokenLink, 16),
        LinkIntegrityErrors | BufferOverruns => (1, 60, BrokenLink, 4),
        LinkRecoveries => (6, 1, NoisyLink, 8),
        ReceiveErrors => (601, 1, NoisyLink, 16),
        TransmitDiscards => (6001, 1, Traffic, 16),
        ReceiverNotReady => (1, 1, Traffic, 32),
        AckTimeouts => (61, 1, Traffic, 32),
        SlowRestarts => (601, 1, Traffic, 32),
    };
    let window = Period::minutes(minutes);
    Rule {
        limit: Limit { count, window },
        sign,
        most: (1 << bits) - 1,
    }
}

fn check_of(counter: PortCounter) -> CheckName {
    match counter {
        PortCounter::LinkDowned => CheckName::PortFlaps,
        _ => CheckName::PortErrors,
    }
}

pub(super) fn counters_of(check: CheckName) -> impl Iterator<Item = PortCounter> {
    (PortCounter::ALL.iter().copied()).filter(move |&counter| check_of(counter) == check)
}

/// Nothing shows whether such a link still makes errors.
pub(super) fn is_saturated(port: &Port, counter: PortCounter) -> bool {
    let Rule { sign, most, .. } = rule(counter);
    // Ethernet's count of lost links is wider.
    let is_narrow = counter != PortCounter::LinkDowned || port.link_layer == LinkLayer::Infiniband;
    sign != Sign::Traffic && is_narrow && port.count(counter) == Some(most)
}

pub(super) fn count(known: &mut PortRecord, port: &Port, uptime: Duration) {
    // A link makes errors as it falls and trains, and one that has come back may have a new cable.
    let times_down = port.count(PortCounter::LinkDowned);
    let has_fallen = (known.link_downed.zip(times_down)).is_some_and(|(then, now)| now > then);
    if port.is_active() && (known.is_down || has_fallen) {
        for counter in counters_of(CheckName::PortErrors) {
            let tally = known.tallies.get(counter.word());
            let has_alarm = tally.is_some_and(|tally| tally.alarm.is_some());
            // A saturated counter cannot show that the link is any better.
            if !(has_alarm && is_saturated(port, counter)) {
                known.tallies.remove(counter.word());
            }
        }
    }
    known.link_downed = times_down.or(known.link_downed);
    for &counter in PortCounter::ALL {
        if let Some(count) = port.count(counter) {
            let tally = known.tallies.entry(counter.to_string()).or_default();
            (rule(counter).limit).tally(tally, (count, uptime), is_saturated(port, counter));
        }
    }
}

pub(super) fn end_alarms(known: &mut PortRecord, check: CheckName) {
    for counter in counters_of(check) {
        known.tallies.remove(counter.word());
    }
}
