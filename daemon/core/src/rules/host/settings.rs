//! The `[host]` table.

use std::path::{Component, Path};

use serde::{Deserialize, Serialize};

/// Each gets a worker at every poll.
const MOST_MOUNTS: usize = 32;

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct HostSettings {
    pub expected_cpus: Option<u32>,
    pub expected_memory_gib: Option<u32>,
    pub mounts: Vec<String>,
}

impl HostSettings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        for (key, value) in [
            ("expected-cpus", self.expected_cpus),
            ("expected-memory-gib", self.expected_memory_gib),
        ] {
            if value == Some(0) {
                return Err(format!(
                    "host.{key}: must be at least 1; to expect nothing, leave the key out"
                ));
            }
        }
        if self.mounts.len() > MOST_MOUNTS {
            return Err(format!("host.mounts: at most {MOST_MOUNTS} are allowed"));
        }
        for (place, mount) in self.mounts.iter().enumerate() {
            let path = Path::new(mount);
            // No mount table would list such a path, so it would drain every node.
            let problem = if path.is_relative() {
                "must be an absolute path, starting with /"
            } else if path.components().any(|part| part == Component::ParentDir) {
                "must not have .. in it"
            } else if mount.trim() != mount || mount.contains(char::is_control) {
                "has a stray space or control character"
            } else if mount.contains(['*', '?']) {
                "is a pattern; list each mount point"
            } else if mount.contains(",/") || mount.contains(" /") {
                "is several paths; put each in quotes of its own"
            } else if self.mounts[..place]
                .iter()
                .any(|other| Path::new(other) == path)
            {
                "is listed twice"
            } else {
                continue;
            };
            return Err(format!("host.mounts: {mount:?} {problem}"));
        }
        Ok(())
    }
}
