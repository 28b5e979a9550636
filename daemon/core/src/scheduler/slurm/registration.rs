//! Whether slurmd has registered since the node booted, which is when Slurm notices a crash.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Node;
use crate::time::Moment;

/// Slurm works out a boot's time from whole seconds, and by the controller's clock.
const BOOT_LEEWAY: Duration = Duration::from_secs(10);
/// Three times the default `SlurmdTimeout`. By then Slurm has set the node down itself, or else
/// slurmd runs where we cannot see it.
const ABSENCE_LIMIT: Duration = Duration::from_secs(15 * 60);

/// What is known of this boot's registration.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Registration {
    #[default]
    Unseen,
    /// At this uptime slurmd was not running. That holds even if the clock was wrong at boot.
    SlurmdAbsent(Duration),
    Done,
}

impl Registration {
    /// Says whether `node` shows a registration from this boot, and notes that for the next reading.
    pub fn is_done(
        &mut self,
        node: &Node,
        now: Moment,
        slurmd_runs: impl FnOnce() -> bool,
    ) -> bool {
        if *self == Self::Unseen && !slurmd_runs() {
            *self = Self::SlurmdAbsent(now.uptime);
        }
        let greatest_age = match *self {
            Self::Done => return true,
            Self::SlurmdAbsent(at) if now.uptime < at + ABSENCE_LIMIT => {
                now.uptime.saturating_sub(at)
            }
            _ => now.uptime + BOOT_LEEWAY,
        };
        let earliest = now.wall.checked_sub(greatest_age);
        if !earliest.is_ok_and(|earliest| node.last_registered_before(earliest)) {
            *self = Self::Done;
        }
        *self == Self::Done
    }
}
