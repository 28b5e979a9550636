//! The life of a fault: it opens on a failure, and ends only by its own rule or by an operator.

use std::time::Duration;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::State;
use crate::{
    catalogue::CheckName,
    config::Config,
    finding::{Advice, Blame, Check, Clears, Subject},
    gpu::Gpu,
    history,
    report::FaultReport,
    schedule::Occasion,
    time::{Period, later},
};

const LONGEST_RETEST_WAIT: Period = Period::days(1);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Source {
    Check,
    KernelLog,
    Test,
    Drill,
    Store,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Fault {
    pub name: String,
    #[serde(flatten)]
    pub subject: Subject,
    pub summary: String,
    pub advice: Advice,
    pub source: Source,
    pub since: Timestamp,
    /// The boot in which it was last seen.
    pub boot_id: String,
    /// How often it has come up within the repeat window.
    pub times: usize,
    /// It keeps coming back, so only an operator ends it.
    pub chronic: bool,
    pub retests: u32,
    pub retest_at: Timestamp,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
struct Occurrence {
    name: String,
    #[serde(flatten)]
    subject: Subject,
    time: Timestamp,
}

/// The standing faults, oldest first, and the recent ones.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Book {
    pub standing: Vec<Fault>,
    recent: Vec<Occurrence>,
}

/// What `clear` takes: `xid79-0000:3b:00`, or the bare name for the node as a whole.
pub(super) fn id_of(name: &str, subject: &Subject) -> String {
    subject
        .pci
        .map_or_else(|| name.to_owned(), |pci| format!("{name}-{}", pci.slot()))
}

impl Fault {
    pub(super) fn id(&self) -> String {
        id_of(&self.name, &self.subject)
    }

    pub(super) fn is_about(&self, check: &Check) -> bool {
        self.name == check.name && self.subject.is(&check.subject)
    }

    pub(super) fn clears(&self) -> &Clears {
        if self.chronic || self.source == Source::Drill {
            &Clears::Operator
        } else {
            &self.advice.clears
        }
    }

    /// Whether the good result `check` is what this fault waits for.
    pub(super) fn ends_with(&self, check: &Check) -> bool {
        self.is_about(check) && *self.clears() == Clears::Itself
    }

    /// The cause as a scheduler shows it: `xid79 0000:3b:00 reboot`.
    pub(super) fn reason(&self) -> String {
        let place = self
            .subject
            .pci
            .map(|pci| format!(" {}", pci.slot()))
            .unwrap_or_default();
        let remedy = if self.chronic {
            "recurring"
        } else {
            &self.advice.remedy
        };
        format!("{}{place} {remedy}", self.name)
    }

    pub(super) fn report(&self, config: &Config) -> FaultReport {
        let window = config.faults.repeat_window;
        let repeats = if self.times > 1 {
            format!("; {} times in {window}", self.times)
        } else {
            String::new()
        };
        let clears = match (self.source, self.chronic) {
            (Source::Drill, _) => "with gpunodectl drill --clear".to_owned(),
            (Source::Store, _) => "when an operator clears it".to_owned(),
            (_, true) => format!(
                "it keeps coming back, so only by gpunodectl clear {}",
                self.id()
            ),
            (_, false) if let Some(test) = self.own_test() => {
                let by_hand = format!("gpunodectl clear {}", self.id());
                if config.tests.own.lacks(test) {
                    format!("the config no longer has tests.own.{test}, so only by {by_hand}")
                } else {
                    let retest = &self.advice.clears;
                    format!("{retest} beside an equal GPU; if none is left, by {by_hand}")
                }
            }
            (_, false) if self.advice.needs_siblings => {
                format!(
                    "{}, beside another GPU of its model if there is one",
                    self.advice.clears
                )
            }
            (_, false) => self.advice.clears.to_string(),
        };
        FaultReport {
            id: self.id(),
            subject: self.subject.clone(),
            summary: format!("{}{repeats}", self.summary),
            blame: self.advice.blame,
            action: self.advice.action.clone(),
            clears,
            since: Some(self.since),
            drill: self.source == Source::Drill,
        }
    }

    /// Takes the newer words, but never an easier way out than it had.
    fn update(&mut self, check: &Check, advice: &Advice) {
        self.summary.clone_from(&check.detail);
        let needs_siblings = self.advice.needs_siblings || advice.needs_siblings;
        if strictness(&advice.clears) >= strictness(&self.advice.clears) {
            self.advice = advice.clone();
        }
        self.advice.needs_siblings = needs_siblings && self.advice.clears != Clears::Operator;
    }
}

/// Whether a failure that comes back says that the node is unsound. A bad setting or toolkit, or a
/// driver that is unloaded or half upgraded, comes back because someone is working on it.
fn repeats_matter(check: &Check, advice: &Advice) -> bool {
    let upgrades_cause = [CheckName::DriverVersion, CheckName::FabricManager];
    match advice.blame {
        Blame::Hardware => true,
        Blame::Driver => {
            !["driver", "load"].contains(&advice.remedy.as_str())
                && !upgrades_cause.iter().any(|name| name.word() == check.name)
        }
        _ => false,
    }
}

fn strictness(clears: &Clears) -> (u8, Option<Period>) {
    match clears {
        Clears::Itself => (0, None),
        Clears::Retest { at_least, .. } => (1, *at_least),
        Clears::Reboot { .. } => (2, None),
        Clears::Operator => (3, None),
    }
}

impl Book {
    /// The standing faults, less the drills.
    pub(super) fn real(&self) -> impl Iterator<Item = &Fault> {
        self.standing
            .iter()
            .filter(|fault| fault.source != Source::Drill)
    }

    pub(super) fn amend(&mut self, check: &Check) {
        let fault = self.standing.iter_mut().find(|fault| fault.is_about(check));
        if let (Some(fault), Some(advice)) = (fault, &check.advice) {
            fault.update(check, advice);
        }
    }

    /// Gives a UUID to the faults that opened before their card was identified.
    pub(super) fn identify(&mut self, gpus: &[Gpu]) {
        for fault in self
            .standing
            .iter_mut()
            .filter(|fault| fault.subject.gpu.is_none())
        {
            if let Some(gpu) = gpus.iter().find(|gpu| Some(gpu.pci) == fault.subject.pci) {
                fault.subject = gpu.subject();
            }
        }
    }

    /// Keeps each fault's address that of its card, or someone would pull the wrong one.
    pub(super) fn follow_cards(&mut self, gpus: &[Gpu]) {
        for gpu in gpus.iter().filter(|gpu| gpu.present) {
            let its_own = |fault: &&mut Fault| fault.subject.gpu.as_ref() == Some(&gpu.uuid);
            for fault in self.standing.iter_mut().filter(its_own) {
                fault.subject.pci = Some(gpu.pci);
            }
        }
    }

    /// Notes one more occurrence, and returns how many the window now holds.
    fn count(&mut self, check: &Check, window: Duration, now: Timestamp) -> usize {
        self.recent
            .retain(|occurrence| later(occurrence.time, window) > now);
        self.recent.push(Occurrence {
            name: check.name.clone(),
            subject: check.subject.clone(),
            time: now,
        });
        self.recent
            .iter()
            .filter(|past| past.name == check.name && past.subject.is(&check.subject))
            .count()
    }
}

impl State {
    /// Opens the fault that the failed `check` stands for, or brings it up to date.
    pub(super) fn raise(&mut self, check: &Check, source: Source) {
        let Some(advice) = &check.advice else { return };
        let (settings, now) = (&self.config.faults, self.now.wall);
        let book = &mut self.stored.faults;
        let known = book.standing.iter().position(|fault| fault.is_about(check));
        let index = known.unwrap_or_else(|| {
            book.standing.push(Fault {
                name: check.name.clone(),
                subject: check.subject.clone(),
                summary: check.detail.clone(),
                advice: advice.clone(),
                source,
                since: now,
                boot_id: self.start.boot_id.clone(),
                times: 0,
                chronic: false,
                retests: 0,
                retest_at: later(now, settings.retest_after.0),
            });
            book.standing.len() - 1
        });

        let counts = source != Source::Drill && repeats_matter(check, advice);
        let came_back = match source {
            Source::Test => advice.blame == Blame::Hardware,
            Source::KernelLog => book.standing[index].boot_id != self.start.boot_id,
            Source::Check | Source::Drill | Source::Store => false,
        };
        let times = (counts && (known.is_none() || came_back))
            .then(|| book.count(check, settings.repeat_window.0, now));

        let fault = &mut book.standing[index];
        fault.update(check, advice);
        fault.boot_id.clone_from(&self.start.boot_id);
        fault.times = times.unwrap_or(fault.times);
        fault.chronic |= fault.times >= settings.repeat_limit;
        let id = fault.id();
        self.work.saw_fault(&id);

        if known.is_none() {
            let would = if self.config.node.observe_only {
                " (observe-only: would drain)"
            } else {
                ""
            };
            let message = format!(
                "{id}: {} ({}); next: {}{would}",
                check.detail, advice.blame, advice.action
            );
            self.record(history::FAULT, check.subject.clone(), &message);
            if !matches!(source, Source::Drill | Source::Store)
                && !self.work.is_running_after_fault(&self.config)
            {
                self.stored
                    .schedule
                    .prompt(Occasion::Fault, &self.config.jobs, now);
            }
        }
    }

    pub(super) fn close_faults(&mut self, because: &str, ends: impl Fn(&Fault) -> bool) {
        let closed: Vec<Fault> = self
            .stored
            .faults
            .standing
            .extract_if(.., |fault| ends(fault))
            .collect();
        for fault in closed {
            // The failed result goes with its fault, or it would still degrade the node.
            self.stored.tests.retain(|result| {
                result.advice.is_none() || id_of(result.name.word(), &result.subject) != fault.id()
            });
            self.record(
                "cleared",
                fault.subject.clone(),
                &format!("{}: {because}", fault.id()),
            );
        }
    }

    /// Puts off the next retest of a fault that one did not clear.
    pub(super) fn back_off(&mut self, id: &str) {
        for fault in self
            .stored
            .faults
            .standing
            .iter_mut()
            .filter(|fault| fault.id() == id)
        {
            fault.retests += 1;
            let wait = self
                .config
                .faults
                .retest_after
                .0
                .saturating_mul(2_u32.saturating_pow(fault.retests));
            fault.retest_at = later(self.now.wall, wait.min(LONGEST_RETEST_WAIT.0));
        }
    }
}
