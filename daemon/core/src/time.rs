//! Time as a value that is passed in.

use std::{fmt, str::FromStr, time::Duration};

use jiff::Timestamp;

/// One reading of both clocks. Waits are measured on `uptime`, which no one can step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Moment {
    pub wall: Timestamp,
    pub uptime: Duration,
}

impl Moment {
    /// How long ago `earlier` was; zero if the clock has been set back past it.
    pub fn since(self, earlier: Timestamp) -> Duration {
        self.wall
            .duration_since(earlier)
            .try_into()
            .unwrap_or_default()
    }
}

pub fn later(time: Timestamp, by: Duration) -> Timestamp {
    time.checked_add(by).unwrap_or(Timestamp::MAX)
}

/// A duration as people write it: `90s`, `1h 30m`, `7d`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Period(pub Duration);

impl Period {
    /// Keeps every sum of a time and a period far from overflow.
    const LONGEST: Self = Self::days(3650);

    pub const fn seconds(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }

    pub const fn minutes(minutes: u64) -> Self {
        Self::seconds(minutes * 60)
    }

    pub const fn hours(hours: u64) -> Self {
        Self::minutes(hours * 60)
    }

    pub const fn days(days: u64) -> Self {
        Self::hours(days * 24)
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // To the parser `M` is a month, to most who type it a minute.
        if text
            .split(|c: char| !c.is_alphabetic())
            .any(|unit| unit == "M")
        {
            return Err(format!(
                "{text:?} could mean minutes or months; write \"min\" or \"months\""
            ));
        }
        let period = humantime::parse_duration(text.trim().to_lowercase().as_str())
            .map(Self)
            .map_err(|cause| {
                format!("{text:?} is not a duration like \"90s\", \"1h 30m\" or \"7d\": {cause}")
            })?;
        if period > Self::LONGEST {
            return Err(format!("{text:?} is longer than the limit of 3650 days"));
        }
        Ok(period)
    }
}

impl fmt::Display for Period {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Whole days are kept as days: the formatter's month is 30.44 of them.
        let day = Self::days(1).0.as_secs();
        let days = self.0.as_secs() / day;
        let rest = self.0 - Duration::from_secs(days * day);
        match (days, rest.is_zero()) {
            (0, _) => write!(f, "{}", humantime::format_duration(rest)),
            (_, true) => write!(f, "{days}d"),
            (_, false) => write!(f, "{days}d {}", humantime::format_duration(rest)),
        }
    }
}

impl serde::Serialize for Period {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> serde::Deserialize<'de> for Period {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct WithUnit;

        impl serde::de::Visitor<'_> for WithUnit {
            type Value = Period;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a duration with its unit, in quotes, like \"90s\" or \"1h 30m\"")
            }

            fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<Period, E> {
                text.parse().map_err(E::custom)
            }
        }

        deserializer.deserialize_str(WithUnit)
    }
}

/// A duration in its largest unit: `40 s`, `14 min`, `2 d`.
pub fn roughly(duration: Duration) -> String {
    match duration.as_secs() {
        seconds @ ..90 => format!("{seconds} s"),
        seconds @ ..5400 => format!("{} min", (seconds + 30) / 60),
        seconds @ ..172_800 => format!("{} h", (seconds + 1800) / 3600),
        seconds => format!("{} d", (seconds + 43_200) / 86_400),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_as_people_write_them() {
        for (text, seconds) in [
            ("90s", 90),
            ("1h 30m", 5400),
            ("1h30m", 5400),
            ("1.5h", 5400),
            ("7d", 604_800),
            (" 2 Hours ", 7200),
            ("5 min", 300),
        ] {
            assert_eq!(text.parse(), Ok(Period::seconds(seconds)), "{text}");
        }
    }

    #[test]
    fn ambiguous_and_absurd_durations_are_refused() {
        for (text, cause) in [
            ("30", "not a duration"),
            ("5M", "minutes or months"),
            ("-1s", "not a duration"),
            ("99999years", "limit"),
        ] {
            assert!(
                text.parse::<Period>().unwrap_err().contains(cause),
                "{text}"
            );
        }
    }

    #[test]
    fn a_period_reads_back_as_written() {
        for text in ["0s", "1m 30s", "45d", "7d 1h", "250ms"] {
            assert_eq!(text.parse::<Period>().unwrap().to_string(), text);
        }
    }
}
