//! Reads whose a process is from its files in /proc.

use serde::{Deserialize, Serialize};

use crate::{
    scheduler::{Kind, printed_job_id},
    text::{leading_digits, shorten},
};

/// Whose process a kernel record names, as far as it could still be looked up.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Owner {
    pub uid: Option<u32>,
    /// A user can forge it, so it counts only among that user's own jobs.
    pub job: Option<String>,
}

impl Owner {
    pub fn uid_in_status(status: &str) -> Option<u32> {
        let ids = status.lines().find_map(|line| line.strip_prefix("Uid:"))?;
        ids.split_whitespace().next()?.parse().ok()
    }

    /// Slurm's cgroups have `job_88121` in their path.
    pub fn job_in_cgroup(cgroups: &str) -> Option<String> {
        let mut folders = cgroups.split(['/', '\n']);
        folders.find_map(
            |folder| match leading_digits(folder.strip_prefix("job_")?) {
                (id, "") if !id.is_empty() => Some(id.to_owned()),
                _ => None,
            },
        )
    }

    pub fn job_in_environment(environment: &[u8]) -> Option<String> {
        let environment = String::from_utf8_lossy(environment);
        let variable = |name: &str| {
            let mut settings = environment.split('\0');
            settings.find_map(|setting| {
                Some(shorten(setting.strip_prefix(name)?.strip_prefix('=')?, 100))
            })
        };
        Kind::ALL
            .iter()
            .find_map(|&kind| printed_job_id(kind, variable))
    }
}
