//! The one place that reads the clocks.

use gpunode_core::time::Moment;
use rustix::time::{ClockId, clock_gettime};

pub fn now() -> Moment {
    Moment {
        wall: jiff::Timestamp::now(),
        uptime: clock_gettime(ClockId::Boottime)
            .try_into()
            .unwrap_or_default(),
    }
}
