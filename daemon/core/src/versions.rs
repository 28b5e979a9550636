//! Notices a change of the node's software.

use std::collections::BTreeMap;

/// The kernel module's key in a report's `versions`.
pub(crate) const MODULE: &str = "module";

/// The last version seen of each part.
#[derive(Debug, Clone, Default)]
pub(crate) struct SeenVersions(BTreeMap<String, String>);

pub(crate) struct Changes {
    pub words: String,
    pub has_new_driver: bool,
}

impl SeenVersions {
    /// A version that merely went unseen is no change, nor is the first sight of a node.
    pub(crate) fn update(&mut self, versions: &BTreeMap<String, String>) -> Option<Changes> {
        if *versions == self.0 {
            return None;
        }
        let before = self.0.clone();
        self.0.extend(versions.clone());
        let change = |(part, version): (&String, &String)| match before.get(part) {
            Some(old) => (old != version).then(|| format!("{part} {old} -> {version}")),
            None => Some(format!("{part} {version} is new")),
        };
        let changes = Vec::from_iter(versions.iter().filter_map(change));
        (!before.is_empty() && !changes.is_empty()).then(|| Changes {
            words: changes.join("; "),
            has_new_driver: before.get(MODULE) != self.0.get(MODULE),
        })
    }

    pub(crate) fn from_record(record: BTreeMap<String, String>) -> Self {
        Self(record)
    }

    pub(crate) fn to_record(&self) -> BTreeMap<String, String> {
        self.0.clone()
    }
}
