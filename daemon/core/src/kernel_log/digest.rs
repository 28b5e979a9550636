//! The incidents in a saved log, which may span many boots and hosts.

use std::collections::BTreeMap;

use super::{Logged, Rating, Response, Settings, incident::Incident, times::is_soon_after};
use crate::pci::PciAddress;

/// So many incidents are kept, and as many again that drain.
const EPISODES_KEPT: usize = 5000;

/// An incident, and where the log shows it.
#[derive(Debug, Clone, PartialEq)]
pub struct Episode {
    pub host: String,
    pub pci: Option<PciAddress>,
    pub on_port: bool,
    pub line: u64,
    pub time: String,
    /// The first process that a record named.
    pub program: Option<String>,
    pub pid: Option<u32>,
    last_time: String,
    incident: Incident,
}

impl Episode {
    pub fn summary(&self, settings: &Settings) -> String {
        self.incident.summary(settings)
    }

    pub fn rate<'a>(&self, settings: &'a Settings) -> Option<Rating<'a>> {
        self.incident.rate(settings)
    }
}

#[derive(Debug, Default)]
pub struct Digest {
    /// In the order in which they began.
    pub episodes: Vec<Episode>,
    pub records: u64,
    /// Records that would have begun an incident past the limit.
    pub left_out: u64,
    latest: BTreeMap<Option<PciAddress>, BTreeMap<String, usize>>,
}

impl Digest {
    /// Returns what the record weighs after those before it.
    pub fn add<'a>(&mut self, logged: &Logged, settings: &'a Settings) -> Rating<'a> {
        self.records += logged.count;
        let by_itself = logged.record.topic.rate(settings);
        let Some(index) = self
            .ongoing(logged)
            .or_else(|| self.begin(logged, by_itself.response))
        else {
            self.left_out += logged.count;
            return by_itself;
        };
        let episode = &mut self.episodes[index];
        episode.last_time.clone_from(&logged.time);
        if episode.program.is_none() && episode.pid.is_none() {
            episode.program.clone_from(&logged.record.program);
            episode.pid = logged.record.pid;
        }
        (episode.incident.add(&logged.record, logged.count, settings)).0
    }

    fn ongoing(&self, logged: &Logged) -> Option<usize> {
        let index = *self.latest.get(&logged.record.pci)?.get(&logged.host)?;
        is_soon_after(&self.episodes[index].last_time, &logged.time).then_some(index)
    }

    fn begin(&mut self, logged: &Logged, response: Response) -> Option<usize> {
        let index = self.episodes.len();
        if index >= EPISODES_KEPT * if response.drains() { 2 } else { 1 } {
            return None;
        }
        let hosts = self.latest.entry(logged.record.pci).or_default();
        hosts.insert(logged.host.clone(), index);
        self.episodes.push(Episode {
            host: logged.host.clone(),
            pci: logged.record.pci,
            on_port: logged.record.on_port,
            line: logged.line,
            time: logged.time.clone(),
            program: None,
            pid: None,
            last_time: String::new(),
            incident: Incident::default(),
        });
        Some(index)
    }
}
