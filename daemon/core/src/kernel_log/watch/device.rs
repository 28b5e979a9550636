//! The rules for the records of one GPU, or of the node as a whole.

use std::{collections::BTreeMap, time::Duration};

use super::{Consequence, Repeated, Scene, Warning, batch::QUIET};
use crate::{
    finding::{Advice, Blame, Check, Expectation},
    history,
    kernel_log::{
        Rating, Record, Response, incident::Incident, settings::PROGRAMS_KEPT, topic::Variant,
    },
    stored::LogDeviceRecord,
    text::{one_line, shorten},
};

const HOUR: Duration = Duration::from_secs(3600);
const DAY: Duration = Duration::from_secs(24 * 3600);
/// An incident that drains nothing ends after this long even without a pause, so that on a busy
/// node later users still get their line.
const LONGEST_HARMLESS: Duration = Duration::from_secs(600);
/// How long a program's error counts against its GPU.
const PROGRAM_MEMORY: Duration = Duration::from_secs(24 * 3600);
const USER_NOTES_PER_INCIDENT: usize = 16;
const WARNINGS_KEPT: usize = 8;
const QUOTED_BYTES: usize = 400;

/// Its times are by the kernel's clock.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Device {
    incident: Incident,
    began: Duration,
    last: Duration,
    /// The code and process of each line for a user in this incident.
    told: Vec<(Option<u32>, Option<u32>)>,
    /// Once a reboot is called for, no later record in this boot lowers that to a reset.
    reboot_owed: bool,
    corrected_since: Duration,
    corrected: u64,
    /// For each message with a daily limit, when its day began and its count since.
    daily: BTreeMap<String, (Duration, u64)>,
    /// When each program last failed here.
    pub programs: BTreeMap<String, Duration>,
    pub warnings: Vec<Warning>,
}

impl Device {
    /// A record from before gpunode was installed: someone may have dealt with it since.
    pub(super) fn take_old(&mut self, repeated: &Repeated, scene: &mut Scene<'_>) {
        let (rating, true) = (self.incident).add(&repeated.record, repeated.count, scene.settings)
        else {
            return;
        };
        let told = describe(&repeated.record, rating);
        scene.note(
            history::Kind::KernelLog,
            &format!("before gpunode was installed: {told}"),
        );
        scene.once(Consequence::Poll);
        let casts_doubt = rating.blame != Blame::Info || rating.response > Response::Log;
        if casts_doubt && !repeated.record.topic.is_about_host() {
            scene.test(rating.part);
        }
    }

    pub(super) fn take(&mut self, repeated: &Repeated, scene: &mut Scene<'_>) {
        let record = &repeated.record;
        if record.topic.variant == Some(Variant::Corrected) {
            return self.count_corrected(repeated, record.topic.rate(scene.settings), scene);
        }
        self.continue_or_begin(repeated);
        let (mut rating, is_new) = self.incident.add(record, repeated.count, scene.settings);
        if let Some(storm) = rating.storm.filter(|storm| storm.daily)
            && self.count_for_the_day(repeated) >= storm.from
        {
            rating.response = storm.response;
        }
        if rating.blame == Blame::Application {
            self.tell_user(record, rating, scene);
            self.remember_program(repeated);
        } else if is_new {
            scene.note(history::Kind::KernelLog, &describe(record, rating));
        }
        // Not for repeats: the poll itself may be what makes the driver say it again.
        if is_new {
            scene.once(Consequence::Poll);
        }

        if let Some(fault) = self.fault(scene) {
            return raise(fault, rating.response.drains(), scene);
        }
        if rating.response >= Response::Warn {
            let storm = (rating.storm).map(|storm| format!(", {} times or more", storm.from));
            let adapter = record.pci.filter(|_| record.topic.is_about_host());
            let detail = format!(
                "{}{}: {}{}; next: {}",
                record.topic,
                adapter.map_or(String::new(), |pci| format!(" at {pci}")),
                rating.meaning,
                storm.unwrap_or_default(),
                rating.action()
            );
            self.warn(&record.topic.fault_name(), rating.meaning, &detail, scene);
        }
        if rating.response == Response::Test && is_new {
            scene.test(rating.part);
        }
    }

    fn continue_or_begin(&mut self, repeated: &Repeated) {
        let response = self.incident.response();
        let is_over = response == Response::Ignore
            || repeated.first.saturating_sub(self.last) > QUIET
            || (!response.drains() && repeated.first.saturating_sub(self.began) > LONGEST_HARMLESS);
        if is_over {
            self.incident = Incident::default();
            self.told.clear();
            self.began = repeated.first;
        }
        self.last = self.last.max(repeated.last);
    }

    fn count_for_the_day(&mut self, repeated: &Repeated) -> u64 {
        (self.daily).retain(|_, (since, _)| repeated.last.saturating_sub(*since) <= DAY);
        let name = repeated.record.topic.fault_name();
        let (_, count) = self.daily.entry(name).or_insert((repeated.first, 0));
        *count = count.saturating_add(repeated.count);
        *count
    }

    fn fault(&mut self, scene: &Scene<'_>) -> Option<Check> {
        let mut rating = self.incident.rate(scene.settings)?;
        self.reboot_owed |= rating.response == Response::Reboot;
        if self.reboot_owed && rating.response == Response::Reset {
            rating.response = Response::Reboot;
        }
        let advice = Advice {
            rests_on: self
                .incident
                .rests_on_overrides()
                .then_some(Expectation::Response),
            ..rating.advice()?
        };
        let cause = self.incident.cause()?;
        let summary = self.incident.summary(scene.settings);
        let check = Check::fail(&cause.fault_name(), scene.subject.clone(), summary, advice);
        Some(check.that_means(cause.origin().rate(scene.settings).meaning))
    }

    fn warn(&mut self, name: &str, meaning: &str, detail: &str, scene: &Scene<'_>) {
        let now = scene.now.uptime;
        self.warnings
            .retain(|warning| warning.check.name != name && now < warning.until);
        if self.warnings.len() == WARNINGS_KEPT {
            self.warnings.remove(0);
        }
        self.warnings.push(Warning {
            until: now + scene.settings.warn_for.0,
            check: Check::warn(name, scene.subject.clone(), detail).that_means(meaning),
        });
    }

    /// Corrected PCIe errors matter only by their rate.
    fn count_corrected(&mut self, repeated: &Repeated, rating: Rating<'_>, scene: &mut Scene<'_>) {
        if self.corrected == 0 || repeated.last.saturating_sub(self.corrected_since) > HOUR {
            self.corrected_since = repeated.first;
            self.corrected = 0;
            scene.note(
                history::Kind::KernelLog,
                &describe(&repeated.record, rating),
            );
        }
        let limit = scene.settings.corrected_aer_per_hour;
        if self.corrected >= limit {
            return;
        }
        self.corrected += repeated.count;
        if self.corrected >= limit {
            let detail = format!(
                "PCIe AER: {limit} or more corrected bus errors within an hour; check the card's seating and riser"
            );
            scene.note(history::Kind::KernelLog, &detail);
            scene.once(Consequence::Poll);
            self.warn("aer", "the GPU has a noisy PCIe link", &detail, scene);
        }
    }

    fn tell_user(&mut self, record: &Record, rating: Rating<'_>, scene: &mut Scene<'_>) {
        let key = (record.topic.code, record.pid);
        if self.told.len() == USER_NOTES_PER_INCIDENT || self.told.contains(&key) {
            return;
        }
        self.told.push(key);
        let program =
            program(record).map_or("a program".to_owned(), |name| format!("program \"{name}\""));
        let pid = record
            .pid
            .map(|pid| format!(" (pid {pid})"))
            .unwrap_or_default();
        let message = format!(
            "{} in {program}{pid}: {}. This is nearly always a bug in the program, not a fault of \
             the GPU; compute-sanitizer helps to find it. The kernel said: {}",
            record.topic,
            rating.meaning,
            quote(record)
        );
        scene.note(history::Kind::Application, &message);
    }

    fn remember_program(&mut self, repeated: &Repeated) {
        self.programs
            .retain(|_, seen| repeated.last.saturating_sub(*seen) < PROGRAM_MEMORY);
        // Drivers before 515 give only the pid.
        let by_pid = || repeated.record.pid.map(|pid| format!("pid {pid}"));
        if let Some(program) = program(&repeated.record).or_else(by_pid) {
            self.programs.insert(program, repeated.last);
        }
        let oldest = self.programs.iter().min_by_key(|(_, seen)| **seen);
        if let Some((name, _)) = oldest.filter(|_| self.programs.len() > PROGRAMS_KEPT) {
            self.programs.remove(&name.clone());
        }
    }
}

/// Keeps one consequence for each fault in a batch, with the latest wording.
fn raise(fault: Check, opens: bool, scene: &mut Scene<'_>) {
    let earlier = scene.consequences.iter_mut().find(|consequence| {
        matches!(consequence, Consequence::Fault(check) | Consequence::Amend(check)
            if check.name == fault.name && check.subject == fault.subject)
    });
    match earlier {
        Some(Consequence::Fault(check)) => *check = fault,
        Some(amend) if opens => *amend = Consequence::Fault(fault),
        Some(amend) => *amend = Consequence::Amend(fault),
        None if opens => scene.consequences.push(Consequence::Fault(fault)),
        None => scene.consequences.push(Consequence::Amend(fault)),
    }
}

fn program(record: &Record) -> Option<String> {
    record
        .program
        .as_deref()
        .map(|name| shorten(&one_line(name), 48))
}

fn quote(record: &Record) -> String {
    shorten(&one_line(&record.text), QUOTED_BYTES)
}

fn describe(record: &Record, rating: Rating<'_>) -> String {
    format!(
        "{}: {} ({}). The kernel said: {}",
        record.topic,
        rating.meaning,
        rating.blame,
        quote(record)
    )
}

impl From<LogDeviceRecord> for Device {
    fn from(device: LogDeviceRecord) -> Self {
        Self {
            incident: device.incident.into(),
            began: device.began,
            last: device.last,
            told: device.told,
            reboot_owed: device.reboot_owed,
            corrected_since: device.corrected_since,
            corrected: device.corrected,
            daily: device.daily,
            programs: device.programs,
            warnings: device.warnings.into_iter().map(Into::into).collect(),
        }
    }
}

impl From<Device> for LogDeviceRecord {
    fn from(device: Device) -> Self {
        Self {
            incident: device.incident.into(),
            began: device.began,
            last: device.last,
            told: device.told,
            reboot_owed: device.reboot_owed,
            corrected_since: device.corrected_since,
            corrected: device.corrected,
            daily: device.daily,
            programs: device.programs,
            warnings: device.warnings.into_iter().map(Into::into).collect(),
        }
    }
}
