//! What people name after `diag`, and the tests that it stands for.

use std::{fmt, str::FromStr};

use super::test::{Profile, Test};

/// One word after `diag`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Selection {
    Profile(Profile),
    Test(Test),
}

impl Selection {
    pub fn needs_gpu(self) -> bool {
        !matches!(self, Self::Test(test) if !test.needs_gpu())
    }

    pub fn includes(self, test: Test) -> bool {
        match self {
            Self::Test(named) => named == test,
            Self::Profile(profile) => test.entry().profile.is_some_and(|least| least <= profile),
        }
    }
}

/// Whether `what` has only tests that need the whole node, so that it has to wait for an empty one.
pub fn needs_whole_node(what: &[Selection]) -> bool {
    let needs_it =
        |what: &_| matches!(what, Selection::Test(test) if test.entry().needs_whole_node);
    !what.is_empty() && what.iter().all(needs_it)
}

/// Each built-in test that `what` includes, once and in running order. An empty selection means `quick`.
pub fn tests_in(what: &[Selection]) -> Vec<Test> {
    let what = match what {
        [] => &[Selection::Profile(Profile::Quick)],
        named => named,
    };
    let included = |test: &Test| what.iter().any(|selection| selection.includes(*test));
    Test::ALL.iter().copied().filter(included).collect()
}

impl FromStr for Selection {
    type Err = String;

    fn from_str(word: &str) -> Result<Self, String> {
        word.parse().map(Self::Profile).or_else(|_| {
            word.parse()
                .map(Self::Test)
                .map_err(|unknown| format!("{unknown}, {}", Profile::WORDS.join(", ")))
        })
    }
}

impl fmt::Display for Selection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Profile(profile) => profile.fmt(f),
            Self::Test(test) => test.fmt(f),
        }
    }
}

serde_as_text!(Selection);
