//! An NVSwitch follows each error with lines of its severity and its registers. They count only
//! if the error's own line is lost.

use std::collections::BTreeMap;

use super::{
    Kind, Record,
    record::{SwitchLine, switch_line},
};
use crate::pci::PciAddress;

const GROUPS_KEPT: usize = 4096;
/// Registers that do not fit in one line go on in the next, unless another message comes between.
const NEXT_DATA_WITHIN: u64 = 2;

/// By host, switch and code.
#[derive(Debug, Default)]
pub(super) struct SwitchGroups(BTreeMap<(String, Option<PciAddress>, Option<u32>), Progress>);

#[derive(Debug, Clone, Copy)]
enum Progress {
    AwaitsData,
    DataAt(u64),
}

impl SwitchGroups {
    /// Whether `record`, which is on `line`, only adds to an earlier one.
    pub(super) fn absorbs(&mut self, host: &str, record: &Record, line: u64) -> bool {
        if record.topic.kind != Kind::Sxid {
            return false;
        }
        if self.0.len() > GROUPS_KEPT {
            self.0.clear();
        }
        let part = switch_line(&record.text);
        let progress = match part {
            SwitchLine::Error | SwitchLine::Severity => Progress::AwaitsData,
            SwitchLine::Data => Progress::DataAt(line),
        };
        let key = (host.to_owned(), record.pci, record.topic.code);
        match (part, self.0.insert(key, progress)) {
            (SwitchLine::Error, _) | (_, None) => false,
            (_, Some(Progress::AwaitsData)) => true,
            (_, Some(Progress::DataAt(last))) => {
                part == SwitchLine::Data && line.abs_diff(last) <= NEXT_DATA_WITHIN
            }
        }
    }
}
