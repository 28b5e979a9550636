//! Reads a saved log, which other tools may have wrapped, and which may hold many hosts.

use super::{Logged, Reader, Settings, headings::Headings, json_objects::JsonObjects, unread};

#[derive(Debug, Default)]
pub struct SavedLog {
    headings: Headings,
    objects: JsonObjects,
    reader: Reader,
    /// From the last heading.
    host: String,
    complaints: u64,
}

impl SavedLog {
    pub fn new(settings: &Settings) -> Self {
        let mut log = Self::default();
        log.reader.configure(settings);
        log
    }

    /// Takes the next line, and adds the records that have ended to `found`.
    pub fn push(&mut self, number: u64, text: &str, found: &mut Vec<Logged>) {
        if let Some(host) = self.headings.push(text) {
            self.finish(found);
            self.host = host;
            return;
        }
        self.complaints += u64::from(unread::is_complaint(text));
        self.objects.push(number, text, &mut |number, text| {
            keep(self.reader.push(number, text), &self.host, found);
        });
    }

    /// Ends the log, or one host's part of it.
    pub fn finish(&mut self, found: &mut Vec<Logged>) {
        self.objects.finish(&mut |number, text| {
            keep(self.reader.push(number, text), &self.host, found);
        });
        keep(self.reader.finish(), &self.host, found);
    }

    /// As [`Reader::passed_over`].
    pub fn passed_over(&self) -> u64 {
        self.reader.passed_over()
    }

    /// How many lines were a tool's word that it could not give the log.
    pub fn complaints(&self) -> u64 {
        self.complaints
    }
}

/// A record's own host counts before the heading's, since one host may keep the logs of many.
fn keep(logged: Option<Logged>, host: &str, found: &mut Vec<Logged>) {
    if let Some(mut logged) = logged {
        if !host.is_empty() && matches!(&*logged.host, "" | "localhost") {
            host.clone_into(&mut logged.host);
        }
        found.push(logged);
    }
}
