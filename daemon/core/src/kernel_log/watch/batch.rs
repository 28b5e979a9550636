//! What the follower of the log hands over at one time.

use std::time::Duration;

use crate::{
    kernel_log::{Kind, Record, incident::QUIET_SECONDS},
    ledger::Owner,
    pci::PciAddress,
};

pub(super) const QUIET: Duration = Duration::from_secs(QUIET_SECONDS as u64);

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Batch {
    /// Empty if it could not be read.
    pub boot_id: String,
    /// The last record read so far, of any kind.
    pub sequence: Option<u64>,
    /// In the order of their first appearance.
    pub records: Vec<Repeated>,
    /// Whether more of what was logged before reading began is still to come.
    pub catching_up: bool,
    /// Whether to keep `sequence` even if nothing happened, because reading ends here.
    pub checkpoint: bool,
    /// Why the log cannot be read.
    pub unreadable: Option<String>,
    /// Records that the kernel overwrote before they were read.
    pub lost: u64,
    /// Lines skipped for their length.
    pub overlong: u64,
}

/// A record with its repeats.
#[derive(Debug, Clone, PartialEq)]
pub struct Repeated {
    pub record: Record,
    pub count: u64,
    /// By the kernel's clock, since boot.
    pub first: Duration,
    pub last: Duration,
    /// The GPUs below the port, for a record that is on one.
    pub gpus_below: Vec<PciAddress>,
    /// Of the process that it names.
    pub owner: Owner,
}

impl Batch {
    /// Counts `record` as a repeat if it is one, and otherwise appends it.
    pub fn add(&mut self, record: Record, at: Duration) {
        let is_same = |earlier: &&mut Repeated| {
            let other = &earlier.record;
            (other.pid, other.topic, other.pci, &other.program)
                == (record.pid, record.topic, record.pci, &record.program)
        };
        match self.records.iter_mut().rfind(is_same) {
            Some(earlier) if at.abs_diff(earlier.last) <= QUIET => {
                earlier.count += 1;
                earlier.last = earlier.last.max(at);
            }
            _ => self.records.push(Repeated {
                record,
                count: 1,
                first: at,
                last: at,
                gpus_below: Vec::new(),
                owner: Owner::default(),
            }),
        }
    }
}

impl Repeated {
    /// The GPUs that the record counts against; `None` is the node as a whole.
    pub(crate) fn concerns(&self) -> Vec<Option<PciAddress>> {
        match self.record.topic.kind {
            _ if self.record.on_port => self.gpus_below.iter().copied().map(Some).collect(),
            // A switch serves every GPU, and no test runs on the switch itself.
            Kind::Sxid => vec![None],
            _ if self.record.topic.is_about_host() => vec![None],
            _ => vec![self.record.pci],
        }
    }
}
