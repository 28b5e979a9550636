//! What the running node's log has said in this boot, and what follows from each new batch.

mod batch;
mod device;
mod drill;

use std::{collections::BTreeMap, time::Duration};

pub use batch::{Batch, Repeated};
use device::Device;
pub use drill::drill;

use super::{LINE_LIMIT, Response, Settings};
use crate::{
    catalogue::{Part, SelfCheck},
    finding::{Blame, Check, Subject},
    gpu::Gpu,
    history,
    pci::PciAddress,
    stored::{KernelLogRecord, WarningRecord},
    text::counted,
    time::Moment,
};

const CHECK: &str = SelfCheck::KernelLog.word();
const GAP_WARNING: Duration = Duration::from_secs(3600);
/// Records from further addresses count against the node as a whole.
const DEVICES_KEPT: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub enum Consequence {
    /// Opens this fault, or amends it if it stands.
    Fault(Check),
    /// Rewrites the summary and advice of this fault, if it still stands.
    Amend(Check),
    /// A line for the history.
    Note {
        subject: Subject,
        kind: history::Kind,
        message: String,
    },
    /// The log casts doubt on this GPU, or on this part of it.
    Test(Subject, Option<Part>),
    Poll,
}

/// The default is the state of a node on which gpunode has just been installed.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Watch {
    boot_id: String,
    /// The last record of a batch that changed anything.
    sequence: Option<u64>,
    /// Whether the records from before the installation are behind us.
    settled: bool,
    caught_up: bool,
    unreadable: Option<String>,
    gap: Option<Warning>,
    node: Device,
    gpus: BTreeMap<PciAddress, Device>,
}

#[derive(Debug, Clone, PartialEq)]
struct Warning {
    /// On the uptime clock: no warning outlives its boot.
    until: Duration,
    check: Check,
}

/// What the rules need besides the record.
struct Scene<'a> {
    subject: Subject,
    settings: &'a Settings,
    now: Moment,
    consequences: &'a mut Vec<Consequence>,
}

impl Scene<'_> {
    fn note(&mut self, kind: history::Kind, message: &str) {
        self.consequences.push(Consequence::Note {
            subject: self.subject.clone(),
            kind,
            message: crate::text::one_line(message),
        });
    }

    fn once(&mut self, consequence: Consequence) {
        if !self.consequences.contains(&consequence) {
            self.consequences.push(consequence);
        }
    }

    fn test(&mut self, part: Option<Part>) {
        self.once(Consequence::Test(self.subject.clone(), part));
    }
}

impl Watch {
    /// The sequence number after which reading goes on in this boot.
    pub fn cursor(&self, boot_id: &str) -> Option<u64> {
        self.sequence.filter(|_| self.boot_id == boot_id)
    }

    pub(crate) fn is_followed(&self) -> bool {
        self.unreadable.is_none()
    }

    /// Whether `batch` has been absorbed before.
    pub(crate) fn has_had(&self, batch: &Batch) -> bool {
        batch.boot_id == self.boot_id && batch.sequence.is_some() && batch.sequence <= self.sequence
    }

    pub fn absorb(
        &mut self,
        batch: &Batch,
        gpus: &[Gpu],
        settings: &Settings,
        now: Moment,
    ) -> Vec<Consequence> {
        let before = self.clone();
        self.enter_boot(&batch.boot_id);
        let mut consequences = Vec::new();
        let mut scene = Scene {
            subject: Subject::NODE,
            settings,
            now,
            consequences: &mut consequences,
        };
        if !before.has_had(batch) {
            self.take_losses(batch, &mut scene);
            for repeated in &batch.records {
                for pci in repeated.concerns() {
                    scene.subject = subject(pci, gpus);
                    self.take_record(repeated, pci, &mut scene);
                }
            }
        }
        self.take_progress(batch);
        if *self != before || batch.checkpoint || !consequences.is_empty() {
            self.sequence = self.sequence.max(batch.sequence);
        }
        consequences
    }

    /// The `kernel-log` check, and the warnings that have not yet expired.
    pub fn checks(&self, now: Moment) -> Vec<Check> {
        let current = |warning: &&Warning| now.uptime < warning.until;
        let log = match (&self.unreadable, self.gap.as_ref().filter(current)) {
            (Some(cause), _) => Check::unknown(CHECK, Subject::NODE, cause),
            _ if !self.caught_up => Check::unknown(CHECK, Subject::NODE, "not read yet"),
            (None, Some(gap)) => gap.check.clone(),
            (None, None) => Check::pass(CHECK, Subject::NODE, "read and being followed"),
        };
        let devices = self.gpus.values().chain([&self.node]);
        let warnings = devices.flat_map(|device| &device.warnings).filter(current);
        [log]
            .into_iter()
            .chain(warnings.map(|warning| warning.check.clone()))
            .collect()
    }

    fn enter_boot(&mut self, boot_id: &str) {
        // A batch has no boot id if that could not be read.
        if self.boot_id != boot_id && !boot_id.is_empty() {
            *self = Self {
                boot_id: boot_id.to_owned(),
                settled: !self.boot_id.is_empty(),
                ..Self::default()
            };
        }
    }

    fn take_progress(&mut self, batch: &Batch) {
        self.unreadable.clone_from(&batch.unreadable);
        if batch.unreadable.is_some() || batch.catching_up {
            return;
        }
        self.caught_up = true;
        if !self.settled {
            // What came before the installation must not become the cause of a later fault.
            self.settled = true;
            self.node = Device::default();
            self.gpus.clear();
        }
    }

    fn take_losses(&mut self, batch: &Batch, scene: &mut Scene<'_>) {
        if batch.overlong > 0 {
            let lines = counted(batch.overlong as usize, "line");
            scene.note(
                history::Kind::KernelLog,
                &format!("skipped {lines} of more than {} KiB", LINE_LIMIT / 1024),
            );
        }
        if batch.lost == 0 || !self.settled {
            return;
        }
        let detail = format!(
            "gap: the kernel overwrote up to {} unread; if this recurs, boot with a larger log_buf_len",
            counted(batch.lost as usize, "record")
        );
        let until = scene.now.uptime + GAP_WARNING;
        // In a storm every batch has a gap.
        let is_quiet = |gap: &Warning| until.saturating_sub(gap.until) > Duration::from_secs(60);
        if self.gap.as_ref().is_none_or(is_quiet) {
            scene.note(history::Kind::KernelLog, &detail);
            scene.once(Consequence::Poll);
            let check = Check::warn(CHECK, Subject::NODE, detail);
            self.gap = Some(Warning { until, check });
        }
    }

    fn take_record(&mut self, repeated: &Repeated, pci: Option<PciAddress>, scene: &mut Scene<'_>) {
        let rating = repeated.record.topic.rate(scene.settings);
        if rating.response == Response::Ignore {
            return;
        }
        let pci = pci.filter(|pci| self.gpus.len() < DEVICES_KEPT || self.gpus.contains_key(pci));
        let settled = self.settled;
        let device = match pci {
            Some(pci) => self.gpus.entry(pci).or_default(),
            None => &mut self.node,
        };
        if !settled {
            return device.take_old(repeated, scene);
        }
        device.take(repeated, scene);
        if let (Some(pci), Blame::Application, false) =
            (pci, rating.blame, rating.response.drains())
        {
            self.suspect(pci, scene);
        }
    }

    /// Asks for a test if enough programs have failed on this GPU and on no other.
    fn suspect(&mut self, pci: PciAddress, scene: &mut Scene<'_>) {
        let others = || self.gpus.iter().filter(|(other, _)| **other != pci);
        let programs: Vec<String> = self.gpus[&pci]
            .programs
            .keys()
            .filter(|&program| !others().any(|(_, other)| other.programs.contains_key(program)))
            .cloned()
            .collect();
        if programs.len() < scene.settings.programs_before_test {
            return;
        }
        let message = format!(
            "different programs keep failing on this GPU alone ({}), so it gets a test",
            programs.join(", ")
        );
        scene.note(history::Kind::KernelLog, &message);
        scene.test(None);
        self.gpus.entry(pci).or_default().programs.clear();
    }
}

fn subject(pci: Option<PciAddress>, gpus: &[Gpu]) -> Subject {
    // An Xid leaves the function out of its address.
    let slot = |pci| PciAddress { function: 0, ..pci };
    let known = gpus.iter().find(|gpu| Some(slot(gpu.pci)) == pci.map(slot));
    known.map_or(Subject { gpu: None, pci }, Gpu::subject)
}

impl From<KernelLogRecord> for Watch {
    fn from(watch: KernelLogRecord) -> Self {
        Self {
            boot_id: watch.boot_id,
            sequence: watch.sequence,
            settled: watch.settled,
            caught_up: watch.caught_up,
            unreadable: watch.unreadable,
            gap: watch.gap.map(Into::into),
            node: watch.node.into(),
            gpus: watch
                .gpus
                .into_iter()
                .map(|(pci, gpu)| (pci, gpu.into()))
                .collect(),
        }
    }
}

impl From<Watch> for KernelLogRecord {
    fn from(watch: Watch) -> Self {
        Self {
            boot_id: watch.boot_id,
            sequence: watch.sequence,
            settled: watch.settled,
            caught_up: watch.caught_up,
            unreadable: watch.unreadable,
            gap: watch.gap.map(Into::into),
            node: watch.node.into(),
            gpus: watch
                .gpus
                .into_iter()
                .map(|(pci, gpu)| (pci, gpu.into()))
                .collect(),
        }
    }
}

impl From<WarningRecord> for Warning {
    fn from(warning: WarningRecord) -> Self {
        Self {
            until: warning.until,
            check: warning.check,
        }
    }
}

impl From<Warning> for WarningRecord {
    fn from(warning: Warning) -> Self {
        Self {
            until: warning.until,
            check: warning.check,
        }
    }
}
