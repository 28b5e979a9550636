use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{catalogue::Test, own::OwnTests, time::Period};

/// The `[tests]` table.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// This much slower than its siblings or its own history, a GPU gets a warning.
    pub slow_warn_percent: u32,
    /// This much slower than its siblings, twice in a row, a GPU fails.
    pub slow_fail_percent: u32,
    /// A test that gives no sign of life for this long has hung.
    pub hang_timeout: Period,
    /// Searched for cuBLAS before the usual places.
    pub cublas_dir: Option<PathBuf>,
    /// Searched for NCCL before the usual places.
    pub nccl_dir: Option<PathBuf>,
    /// The least rate of a test, in the unit of its metric.
    pub floors: BTreeMap<Test, f64>,
    pub own: OwnTests,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            slow_warn_percent: 10,
            slow_fail_percent: 50,
            hang_timeout: Period::seconds(60),
            cublas_dir: None,
            nccl_dir: None,
            floors: BTreeMap::new(),
            own: OwnTests::default(),
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        if !(1..=100).contains(&self.slow_warn_percent) {
            return Err("tests.slow-warn-percent: must be from 1 to 100".into());
        }
        if !(self.slow_warn_percent..=100).contains(&self.slow_fail_percent) {
            return Err("tests.slow-fail-percent: must be from slow-warn-percent to 100".into());
        }
        if self.hang_timeout < Period::seconds(1) {
            return Err("tests.hang-timeout: must be at least 1s".into());
        }
        for (key, dir) in [
            ("cublas-dir", &self.cublas_dir),
            ("nccl-dir", &self.nccl_dir),
        ] {
            if dir.as_ref().is_some_and(|dir| dir.is_relative()) {
                return Err(format!("tests.{key}: must be an absolute path"));
            }
        }
        for (&test, floor) in &self.floors {
            if test.entry().rate.is_none() {
                let rated = Test::ALL
                    .iter()
                    .filter(|&&test| test.entry().rate.is_some());
                let rated = Vec::from_iter(rated.map(Test::word)).join(", ");
                return Err(format!(
                    "tests.floors.{test}: only these tests have a rate: {rated}"
                ));
            }
            if !(floor.is_finite() && *floor > 0.0) {
                return Err(format!("tests.floors.{test}: must be a number above 0"));
            }
        }
        self.own.validate()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<(), String> {
        toml::from_str::<Settings>(text).unwrap().validate()
    }

    #[test]
    fn floors_are_named_by_test_and_may_be_whole_numbers() {
        assert_eq!(read("[floors]\ngemm-fp64 = 50\nmemory = 2500.5"), Ok(()));
    }

    #[test]
    fn a_senseless_value_is_refused_by_its_key() {
        for (text, key) in [
            ("slow-warn-percent = 0", "tests.slow-warn-percent:"),
            ("slow-fail-percent = 5", "tests.slow-fail-percent:"),
            ("hang-timeout = '0s'", "tests.hang-timeout:"),
            ("cublas-dir = 'lib'", "tests.cublas-dir:"),
            ("nccl-dir = 'lib'", "tests.nccl-dir:"),
            ("floors.sm = 1", "tests.floors.sm:"),
            ("floors.memroy = 1", "tests.floors.memroy:"),
            ("floors.memory = nan", "tests.floors.memory:"),
        ] {
            assert!(read(text).unwrap_err().starts_with(key), "{text}");
        }
    }
}
