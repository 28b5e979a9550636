//! Error counters, of which only the growth matters.

use std::time::Duration;

use super::findings::{Finding, under_load};

pub(super) const MINUTE: Duration = Duration::from_secs(60);

/// It takes at least a minute: two polls close together must not make a few errors a storm.
pub(super) fn per_minute(errors: u64, elapsed: Duration) -> u64 {
    (errors as f64 / elapsed.max(MINUTE).div_duration_f64(MINUTE)) as u64
}

/// A counter's value about a minute ago.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Rate(pub Option<(u64, Duration)>);

impl Rate {
    /// Fails at `limit` a minute and warns at a tenth of it. The errors that made it fail are not
    /// counted again.
    pub(super) fn judge(
        &mut self,
        (count, uptime): (u64, Duration),
        limit: u64,
        what: &str,
        action: &str,
    ) -> Finding {
        let (earlier, then) = *self.0.get_or_insert((count, uptime));
        let elapsed = uptime.saturating_sub(then);
        let rate = per_minute(count.saturating_sub(earlier), elapsed);
        if elapsed >= MINUTE || count < earlier || rate >= limit {
            self.0 = Some((count, uptime));
        }
        let detail = format!("{rate} {what} a minute; the limit is {limit}");
        if rate >= limit {
            Finding::Fail(detail, under_load(action))
        } else if rate >= limit.div_ceil(10) {
            Finding::Warn(format!("{detail}; if it lasts, {action}"))
        } else {
            Finding::Pass(format!("{count} {what} since the last reset"))
        }
    }
}

/// The level at which a fault was last raised, so that one that has been cleared stays cleared.
#[derive(Debug, Clone, Default, PartialEq)]
pub(super) struct Level(pub u64);

impl Level {
    /// Whether `level` is news. A fall to another level than zero is: the count began again.
    pub(super) fn is_new(&mut self, level: u64) -> bool {
        std::mem::replace(&mut self.0, level) != level && level > 0
    }
}
