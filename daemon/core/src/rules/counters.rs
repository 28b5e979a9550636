//! Error counters, of which only the growth matters.

use std::time::Duration;

use super::findings::{Finding, under_load};
use crate::{stored::TallyRecord, time::Period};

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

/// The least time for which an alarm stands, so that someone sees it.
const SHORTEST_ALARM: Duration = Duration::from_secs(600);

/// A rise of `count` within `window` raises an alarm, which stands for as long again.
#[derive(Debug, Clone, Copy)]
pub(super) struct Limit {
    pub count: u64,
    pub window: Period,
}

impl Limit {
    /// Takes a new reading. A fall means that someone has reset the counter, which ends the alarm.
    /// That of a counter that `is_saturated` stays, since nothing shows that the errors have stopped.
    pub(super) fn tally(
        self,
        tally: &mut TallyRecord,
        (count, uptime): (u64, Duration),
        is_saturated: bool,
    ) {
        let window = self.window.0;
        let age = |time: Duration| uptime.saturating_sub(time);
        let (earlier, then) = *tally.earlier.get_or_insert((count, uptime));
        let is_over = |at| !is_saturated && age(at) >= window.max(SHORTEST_ALARM);
        tally
            .alarm
            .take_if(|(_, at)| count < earlier || is_over(*at));
        // After a long gap between readings, only the rise's share of one window counts.
        let windows = age(then).div_duration_f64(window).floor().max(1.0);
        let rise = (count.saturating_sub(earlier) as f64 / windows).ceil() as u64;
        if rise >= self.count {
            tally.alarm = Some((rise, uptime));
        }
        if rise >= self.count || count < earlier || age(then) >= window {
            tally.earlier = Some((count, uptime));
        }
    }
}
