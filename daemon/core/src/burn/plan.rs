//! Expands what was asked for into the tests to run.

use crate::job::{Profile, Selection, Test};

fn includes(selection: Selection, test: Test) -> bool {
    match selection {
        Selection::Test(named) => named == test,
        Selection::Profile(Profile::Quick) => {
            matches!(test, Test::Memory | Test::Sm | Test::Toolchain)
        }
        Selection::Profile(Profile::Standard | Profile::BurnIn) => test != Test::Shmoo,
    }
}

/// Each test that `what` includes, once. An empty selection means `quick`.
pub fn tests_in(what: &[Selection]) -> Vec<Test> {
    let what = match what {
        [] => &[Selection::Profile(Profile::Quick)],
        named => named,
    };
    let included = |test: &Test| what.iter().any(|&selection| includes(selection, *test));
    Test::ALL.iter().copied().filter(included).collect()
}
