//! An NVSwitch follows each error with lines of its severity and its registers. They count only
//! if the error's own line is lost.

use std::collections::BTreeMap;

use super::{Kind, Record, record::is_switch_detail, times::is_soon_after};
use crate::pci::PciAddress;

const GROUPS_KEPT: usize = 4096;

/// The time of the last line, by host, switch and code.
#[derive(Debug, Default)]
pub(super) struct SwitchGroups(BTreeMap<(String, Option<PciAddress>, Option<u32>), String>);

impl SwitchGroups {
    /// Whether `record` only adds to an earlier one.
    pub(super) fn absorbs(&mut self, host: &str, time: &str, record: &Record) -> bool {
        if record.topic.kind != Kind::Sxid {
            return false;
        }
        if self.0.len() > GROUPS_KEPT {
            self.0.clear();
        }
        let key = (host.to_owned(), record.pci, record.topic.code);
        let last = self.0.insert(key, time.to_owned());
        is_switch_detail(&record.text) && last.is_some_and(|last| is_soon_after(&last, time))
    }
}
