//! The `[faults]` table.

use serde::{Deserialize, Serialize};

use crate::time::Period;

words! {
    /// What ends the fault of a GPU that gave a wrong answer.
    pub enum WrongAnswer {
        Operator = "operator",
        Retest = "retest",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct Settings {
    /// The wait before a fault's first retest. It doubles with each one that does not clear it.
    pub retest_after: Period,
    /// A fault seen this many times within `repeat_window` waits for an operator.
    pub repeat_limit: usize,
    pub repeat_window: Period,
    pub wrong_answer: WrongAnswer,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            retest_after: Period::minutes(5),
            repeat_limit: 3,
            repeat_window: Period::days(30),
            wrong_answer: WrongAnswer::Operator,
        }
    }
}

impl Settings {
    pub(crate) fn validate(&self) -> Result<(), String> {
        if self.repeat_limit == 0 {
            return Err("faults.repeat-limit: must be at least 1".into());
        }
        Ok(())
    }
}
