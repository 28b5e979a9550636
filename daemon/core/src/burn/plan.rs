//! Expands what was asked for into the tests to run, and shares the time among them.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{
    catalogue::{LONG_KERNEL_SECONDS, Profile, Selection, Test, tests_in},
    own::OwnTests,
    run::RunRequest,
};

const BURN_IN: Duration = Duration::from_secs(30 * 60);

/// One test of a run.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Step {
    pub test: Test,
    /// The test repeats until this has passed, and always does some verified work.
    pub duration: Duration,
    /// Whether it goes through all its patterns or shapes, however long that takes.
    pub complete: bool,
    /// Whether it also gets the time of earlier tests that this GPU cannot run.
    pub takes_spare_time: bool,
}

/// The steps of a run. `time_scale` multiplies every duration that the request leaves open.
pub fn steps(request: &RunRequest, time_scale: f64) -> Vec<Step> {
    instance_steps(request, time_scale, 1)
}

/// The steps of each of a GPU's MIG `instances`, which take turns and share a run of fixed length.
pub fn instance_steps(request: &RunRequest, time_scale: f64, instances: u32) -> Vec<Step> {
    let tests = tests_in(&request.what);
    let asks = |profile| request.what.contains(&Selection::Profile(profile));
    let deep = asks(Profile::Standard) || asks(Profile::BurnIn);
    let total = request
        .duration
        .map(|period| period.0)
        .or(asks(Profile::BurnIn).then(|| BURN_IN.mul_f64(time_scale)));
    let shares: f64 = tests.iter().map(|test| test.entry().share).sum();
    let power = tests.contains(&Test::Power).then_some(Test::Power.entry());
    let to_share = total.map(|total| {
        let total = (total / instances).as_secs_f64();
        // The long kernel takes no time of its own where `power` is long enough to run beside it.
        let beside = power.map_or(0.0, |power| total * power.share / shares);
        let waits = tests.contains(&Test::LongKernel) && beside < LONG_KERNEL_SECONDS * time_scale;
        let fixed = LONG_KERNEL_SECONDS * f64::from(waits);
        (total - fixed * time_scale).max(total / 2.0)
    });

    let step = |&test: &Test| {
        let entry = test.entry();
        let named = request.what.contains(&Selection::Test(test));
        let seconds = match to_share {
            Some(seconds) if entry.share > 0.0 => seconds * (entry.share / shares),
            _ if named => entry.named_seconds * time_scale,
            _ if deep => entry.standard_seconds * time_scale,
            _ => 0.0,
        };
        Step {
            test,
            duration: Duration::from_secs_f64(seconds),
            complete: match test {
                Test::Sweep => named && total.is_none(),
                // The first probes of `toolchain` need only the driver, and only they are quick.
                _ => named || deep,
            },
            takes_spare_time: test == Test::Power && total.is_some(),
        }
    };
    tests.iter().map(step).collect()
}

/// The site's own tests that `request` includes. They take their own time.
pub fn own_steps(request: &RunRequest, own: &OwnTests) -> Vec<Step> {
    let tests = own.iter().map(|(name, _)| Test::Own(name));
    let included = |&test: &Test| request.what.iter().any(|what| what.includes(test));
    let step = |test| Step {
        test,
        duration: Duration::ZERO,
        complete: true,
        takes_spare_time: false,
    };
    tests.filter(included).map(step).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(what: &str, duration: Option<&str>) -> Vec<Step> {
        let request = RunRequest {
            what: what
                .split_whitespace()
                .map(|word| word.parse().unwrap())
                .collect(),
            duration: duration.map(|text| text.parse().unwrap()),
            ..RunRequest::default()
        };
        steps(&request, 1.0)
    }

    fn seconds(steps: &[Step]) -> f64 {
        steps.iter().map(|step| step.duration.as_secs_f64()).sum()
    }

    #[test]
    fn quick_is_the_default_and_repeats_nothing() {
        let quick = plan("", None);
        let tests: Vec<Test> = quick.iter().map(|step| step.test).collect();
        assert_eq!(tests, [Test::Sm, Test::Memory, Test::Toolchain]);
        assert_eq!(seconds(&quick), 0.0);
        assert!(quick.iter().all(|step| !step.complete));
    }

    #[test]
    fn standard_has_every_test_but_shmoo_once() {
        let mut tests: Vec<Test> = plan("standard quick sm", None)
            .iter()
            .map(|step| step.test)
            .collect();
        tests.push(Test::Shmoo);
        tests.sort();
        assert_eq!(tests, Test::ALL);
    }

    #[test]
    fn a_duration_is_for_the_whole_run() {
        for (what, duration, total) in [
            ("burn-in", None, 1800.0 + LONG_KERNEL_SECONDS),
            ("burn-in", Some("5m"), 300.0 + LONG_KERNEL_SECONDS),
            ("burn-in", Some("20s"), 20.0),
            ("memory long-kernel", Some("20s"), 20.0),
            ("gemm-fp64 memory toolchain", Some("90s"), 90.0),
            ("sm", Some("7s"), 7.0),
        ] {
            assert!(
                (seconds(&plan(what, duration)) - total).abs() < 1e-6,
                "{what}"
            );
        }
    }

    #[test]
    fn mig_instances_share_a_duration_but_each_gets_the_usual_times() {
        let mut request = RunRequest {
            what: vec![Selection::Test(Test::Memory)],
            ..RunRequest::default()
        };
        assert_eq!(instance_steps(&request, 1.0, 7), steps(&request, 1.0));
        request.duration = "70s".parse().ok();
        assert_eq!(seconds(&instance_steps(&request, 1.0, 7)), 10.0);
    }

    #[test]
    fn the_long_kernel_keeps_its_length() {
        for duration in [None, Some("1s"), Some("1h")] {
            assert_eq!(seconds(&plan("long-kernel", duration)), 6.0);
        }
    }

    #[test]
    fn only_a_named_sweep_with_no_duration_must_fill_the_memory() {
        let fills = |what, duration| {
            let steps = plan(what, duration);
            steps
                .iter()
                .any(|step| step.test == Test::Sweep && step.complete)
        };
        assert!(fills("sweep", None));
        assert!(!fills("sweep", Some("5s")));
        assert!(!fills("standard", None));
    }
}
