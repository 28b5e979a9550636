//! The one place that reads the clocks.

use gpunode_core::time::Moment;
use jiff::tz::TimeZone;
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Moment {
    Moment {
        wall: jiff::Timestamp::now(),
        uptime: clock_gettime(ClockId::Boottime)
            .try_into()
            .unwrap_or_default(),
    }
}

/// `TimeZone::system` first lists the whole zone database, which would be a quarter of `status`.
pub fn local_zone() -> TimeZone {
    let from_file = || TimeZone::tzif("local", &std::fs::read("/etc/localtime").ok()?).ok();
    let usual = std::env::var_os("TZ").is_none().then(from_file);
    usual.flatten().unwrap_or_else(TimeZone::system)
}
