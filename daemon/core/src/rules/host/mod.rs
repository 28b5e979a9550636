//! The host's CPUs, memory, drives and mounts.

mod counts;
mod settings;
mod size;
mod storage;

use std::time::Duration;

pub use settings::HostSettings;

use super::{
    findings::{Debounce, Finding, Findings},
    survey::Host,
};
use crate::{catalogue::CheckName, finding::Subject, host::HostReadings, stored::HostRecord};

/// The most that the host has had, and what it has counted in this boot.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct HostHistory(pub HostRecord);

type Rule = fn(&HostReadings, &mut HostRecord, &HostSettings, Duration) -> Finding;

const RULES: [(CheckName, Debounce, Rule); 6] = [
    (CheckName::CpuCount, Debounce::Lasting, size::cpus),
    (CheckName::CpuThrottling, Debounce::None, counts::throttling),
    (CheckName::HostMemory, Debounce::Lasting, size::memory),
    (
        CheckName::HostMemoryErrors,
        Debounce::None,
        counts::memory_errors,
    ),
    (CheckName::Nvme, Debounce::None, |now, _, _, _| {
        storage::drives(&now.drives)
    }),
    // Every job that starts without its mount fails, so the polls that confirm it come soon.
    (CheckName::Mounts, Debounce::Retry, |now, _, settings, _| {
        storage::mounts(now.mounts.as_deref(), settings)
    }),
];

impl HostHistory {
    pub(super) fn judge(&mut self, host: &Host, settings: &HostSettings, findings: &mut Findings) {
        for (name, debounce, rule) in RULES {
            let finding = match &host.readings {
                Some(readings) => rule(readings, &mut self.0, settings, findings.uptime),
                None => Finding::unread("the host", host),
            };
            findings.add_with(debounce, name, &Subject::NODE, finding);
        }
    }

    /// Holds the CPUs and the memory to what the next survey shows.
    pub(super) fn accept(&mut self) {
        (self.0.most_cpus, self.0.most_memory_bytes) = (0, 0);
    }

    pub(super) fn forget_last_boot(&mut self) {
        (self.0.throttles, self.0.corrected) = Default::default();
        self.0.uncorrected = self.0.uncorrected.map(|_| 0);
    }
}
