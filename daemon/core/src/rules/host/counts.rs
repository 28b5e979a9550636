//! The host's counts of memory errors and of throttling.

use std::time::Duration;

use super::HostSettings;
use crate::{
    catalogue::Remedy,
    finding::{Advice, Blame, Clears},
    host::{HostReadings, in_binary_units},
    rules::{counters::Limit, findings::Finding},
    stored::HostRecord,
    text::counted,
    time::Period,
};

/// NHC lets nine a day pass.
const CORRECTED: Limit = Limit {
    count: 10,
    window: Period::days(1),
};
/// A sound CPU may touch its limit for a moment when a load begins.
const THROTTLES: Limit = Limit {
    count: 10,
    window: Period::minutes(10),
};

pub(super) fn throttling(
    now: &HostReadings,
    past: &mut HostRecord,
    _: &HostSettings,
    uptime: Duration,
) -> Finding {
    let Some(count) = now.cpu_throttles else {
        return Finding::Skipped("these CPUs do not count it".into());
    };
    THROTTLES.tally(&mut past.throttles, (count, uptime), false);
    match past.throttles.alarm {
        Some((rise, _)) => Finding::Warn(format!(
            "throttled {rise} times within {}; check the fans, the heat sinks and the inlet air",
            THROTTLES.window
        )),
        None => Finding::Pass(format!(
            "throttled {} since boot",
            counted(count as usize, "time")
        )),
    }
}

/// Someone may have dealt with the errors from before gpunode first looked, so those only warn.
pub(super) fn memory_errors(
    now: &HostReadings,
    past: &mut HostRecord,
    _: &HostSettings,
    uptime: Duration,
) -> Finding {
    let action = "find the module in the BMC's event log, and replace it";
    let mut problems = Vec::new();
    if let Some(errors) = &now.memory_errors {
        let worst = errors.worst_dimm.as_ref();
        let place = worst.map_or(String::new(), |dimm| format!(", the worst in {dimm}"));
        let uncorrected = counted(errors.uncorrected as usize, "uncorrectable error");
        let uncorrected = format!("{uncorrected} since boot{place}");
        CORRECTED.tally(&mut past.corrected, (errors.corrected, uptime), false);
        let earlier = past.uncorrected.replace(errors.uncorrected);
        if earlier.is_some_and(|earlier| errors.uncorrected > earlier) {
            let advice = Advice::new(Blame::Hardware, Remedy::Inspect, action, Clears::Operator);
            return Finding::Fail(uncorrected, advice);
        } else if errors.uncorrected > 0 {
            problems.push(uncorrected);
        } else if let Some((rise, _)) = past.corrected.alarm {
            problems.push(format!("{rise} corrected errors within a day{place}"));
        }
    }
    if let Some(bytes @ 1..) = now.corrupted_bytes {
        let size = in_binary_units(bytes);
        problems.push(format!("the kernel has taken {size} out of use"));
    }
    match &now.memory_errors {
        _ if !problems.is_empty() => Finding::Warn(format!("{}; {action}", problems.join("; "))),
        Some(errors) => Finding::Pass(format!(
            "{} since boot",
            counted(errors.corrected as usize, "corrected error")
        )),
        None => Finding::Skipped("no EDAC driver counts them".into()),
    }
}
