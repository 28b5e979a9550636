//! The state folder. The daemon stores after every step, so a process leaves its last state behind.

use gpunode_core::stored::Records;

use crate::ledger::Ledger;

#[derive(Default)]
pub(crate) struct Disk {
    /// What the last process left, as JSON.
    json: Option<String>,
    pub is_full: bool,
    /// What a reboot would go back to, while the newer state is only under /run.
    behind: Option<(Option<String>, Ledger)>,
    backup: Option<String>,
    /// What has happened to the state file since the last process ended.
    mishap: Option<Mishap>,
    /// Until an operator sets the file aside. The state is meanwhile kept beside it.
    pub is_damaged: bool,
}

#[derive(Clone, Copy)]
pub(crate) enum Mishap {
    Damaged,
    Restored,
}

impl Disk {
    pub(crate) fn store(&mut self, records: &Records) {
        self.json = Some(serde_json::to_string(records).expect("records can be stored"));
    }

    pub(crate) fn records(&self) -> Records {
        read(self.json.as_deref())
    }

    pub(crate) fn fill(&mut self, ledger: &Ledger) {
        if self.mishap.is_none() {
            self.is_full = true;
            (self.behind).get_or_insert_with(|| (self.json.clone(), ledger.clone()));
        }
    }

    /// Returns whether the write worked.
    pub(crate) fn commit(&mut self) -> bool {
        if !self.is_full {
            self.behind = None;
        }
        !self.is_full && !self.is_damaged
    }

    /// If the boot has undone writes, returns the ledger of the last state that was stored.
    pub(crate) fn reboot(&mut self) -> Option<Ledger> {
        let (json, ledger) = self.behind.clone()?;
        self.json = json;
        Some(ledger)
    }

    pub(crate) fn back_up(&mut self) {
        if self.behind.is_none() && !self.is_damaged {
            self.backup.clone_from(&self.json);
        }
    }

    pub(crate) fn suffer(&mut self, mishap: Mishap) {
        if self.behind.is_none() && !self.is_damaged {
            self.mishap = Some(mishap);
        }
    }

    /// As the daemon's `Store::open`. Also says whether the state file was lost.
    pub(crate) fn open(&mut self) -> (Records, bool) {
        let last = self.records();
        let copy = match last.verdict.standing_drain {
            Some(_) => last.standing(),
            None => last.standing().without_drains(),
        };
        let mishap = self.mishap.take();
        let mut found = match mishap {
            None => last,
            Some(Mishap::Restored) => read(self.backup.as_deref()),
            Some(Mishap::Damaged) => {
                self.is_damaged = true;
                Records::default()
            }
        };
        found.adopt(copy);
        (found, mishap.is_some())
    }
}

fn read(json: Option<&str>) -> Records {
    let parts = serde_json::from_str(json.unwrap_or("{}")).expect("stored JSON parses");
    Records::from_parts(parts).expect("stored records can be read")
}
