//! `shmoo`: the verified kernels over a grid of clocks, to map where a card is stable.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::Step;
use crate::{catalogue::Remedy, run::Target};
use crate::{
    catalogue::Test,
    finding::{Advice, Clears, Outcome},
    run::TestResult,
};

const EVIDENCE: &str = crate::evidence::Evidence::Shmoo.word();
const MOST_MEMORY_CLOCKS: usize = 4;
const MOST_SM_CLOCKS: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Clocks {
    pub memory_mhz: u32,
    pub sm_mhz: u32,
}

/// One cell of the map, as a result's evidence holds it.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct ShmooPoint {
    pub memory_mhz: u32,
    pub sm_mhz: u32,
    pub outcome: Outcome,
    pub tflops: Option<f64>,
}

impl ShmooPoint {
    /// The map in `result`, slowest clocks first. Any other test has none.
    pub fn all_in(result: &TestResult) -> Vec<Self> {
        let points = result.evidence.get(EVIDENCE).map(Vec::deserialize);
        points.and_then(Result::ok).unwrap_or_default()
    }
}

/// Evenly spread among the `supported` pairs, with the extremes, and slowest first.
pub fn shmoo_grid(supported: &[Clocks]) -> Vec<Clocks> {
    let row = |memory_mhz| {
        let along = supported
            .iter()
            .filter(|clocks| clocks.memory_mhz == memory_mhz);
        let sm_clocks = spread(along.map(|clocks| clocks.sm_mhz), MOST_SM_CLOCKS);
        sm_clocks
            .into_iter()
            .map(move |sm_mhz| Clocks { memory_mhz, sm_mhz })
    };
    let memory_clocks = spread(
        supported.iter().map(|clocks| clocks.memory_mhz),
        MOST_MEMORY_CLOCKS,
    );
    memory_clocks.into_iter().flat_map(row).collect()
}

fn spread(values: impl Iterator<Item = u32>, most: usize) -> Vec<u32> {
    let mut values = Vec::from_iter(values);
    values.sort_unstable();
    values.dedup();
    if values.len() <= most {
        return values;
    }
    (0..most)
        .map(|place| values[place * (values.len() - 1) / (most - 1)])
        .collect()
}

/// What runs at each of `points` points of the grid: every unit of every SM, then the full load.
pub fn shmoo_steps(shmoo: Step, points: usize) -> [Step; 2] {
    let duration = shmoo.duration / (2 * points.max(1) as u32);
    [Test::Sm, Test::Power].map(|test| Step {
        test,
        duration,
        ..shmoo
    })
}

/// `points` has the worst result at each point that was reached.
pub fn judge_shmoo(target: Target<'_>, points: &[(Clocks, TestResult)]) -> TestResult {
    let with = |outcome| points.iter().find(|(_, result)| result.outcome == outcome);
    let telling = [
        Outcome::Fail,
        Outcome::Unknown,
        Outcome::Skipped,
        Outcome::Warn,
    ]
    .into_iter()
    .find_map(with);
    let mut result = match telling {
        None if points.is_empty() => {
            target.result(Test::Shmoo, Outcome::Skipped, "the GPU lists no clocks")
        }
        None => target.result(
            Test::Shmoo,
            Outcome::Pass,
            format!("stable at all {} points", points.len()),
        ),
        Some((Clocks { memory_mhz, sm_mhz }, found)) => {
            let at = format!("at SM {sm_mhz} MHz and memory {memory_mhz} MHz");
            let detail = format!("{at}: {}", found.detail);
            TestResult {
                meaning: found.meaning.clone(),
                interrupted: found.interrupted,
                evidence: found.evidence.clone(),
                // Only an operator can start the test that would clear it.
                advice: found.advice.clone().map(by_operator),
                ..target.result(Test::Shmoo, found.outcome, detail)
            }
        }
    };
    let cell = |(clocks, found): &(Clocks, TestResult)| ShmooPoint {
        memory_mhz: clocks.memory_mhz,
        sm_mhz: clocks.sm_mhz,
        outcome: found.outcome,
        tflops: found.metrics.get("tflops").copied(),
    };
    let map = Vec::from_iter(points.iter().map(cell));
    result.evidence.insert(EVIDENCE.into(), json!(map));
    result
}

fn by_operator(advice: Advice) -> Advice {
    let advice = Advice {
        clears: Clears::Operator,
        ..advice
    };
    if !advice.wrong_answer {
        return advice;
    }
    let action =
        "gpunodectl bundle, then replace the GPU: it fails at clocks that it claims to support";
    Advice {
        remedy: Remedy::Rma,
        action: action.into(),
        ..advice
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_grid_is_bounded_has_the_extremes_and_only_supported_pairs() {
        let row = |memory_mhz, most| {
            (345..=most)
                .rev()
                .step_by(15)
                .map(move |sm_mhz| Clocks { memory_mhz, sm_mhz })
        };
        let supported = Vec::from_iter(row(2619, 1980).chain(row(405, 375)));
        let grid = shmoo_grid(&supported);
        assert_eq!(grid.len(), 3 + MOST_SM_CLOCKS);
        assert!(grid.is_sorted() && grid.iter().all(|clocks| supported.contains(clocks)));
        assert_eq!(
            (grid.first(), grid.last()),
            (supported.last(), supported.first())
        );
    }
}
