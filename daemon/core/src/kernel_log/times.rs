//! Compares times as saved logs write them.

use super::{incident::QUIET_SECONDS, line::clock_time};

/// Times that cannot be compared, such as the deltas of `dmesg -H`, count as close.
pub(super) fn is_soon_after(earlier: &str, later: &str) -> bool {
    const DAY: u32 = 24 * 3600;
    let since_boot = |time: &str| {
        time.split_once('.')?.0.bytes().try_fold(0u64, |sum, byte| {
            sum.checked_mul(10)?
                .checked_add(char::from(byte).to_digit(10)?.into())
        })
    };
    if let (Some(earlier), Some(later)) = (since_boot(earlier), since_boot(later)) {
        return earlier.abs_diff(later) <= QUIET_SECONDS.into();
    }
    match (clock_time(earlier), clock_time(later)) {
        (Some((day, earlier)), Some((next_day, later))) if day == next_day => {
            earlier.abs_diff(later) <= QUIET_SECONDS
        }
        (Some((_, earlier)), Some((_, later))) => (later + DAY).abs_diff(earlier) <= QUIET_SECONDS,
        _ => true,
    }
}
