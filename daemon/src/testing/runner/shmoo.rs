//! Takes one GPU through its grid of clocks, with a fresh worker at each point.

use std::time::Instant;

use gpunode_core::{
    burn::{self, Clocks, Recurrence, Step},
    catalogue::{Remedy, Test},
    finding::{Advice, Blame, Clears, Outcome},
    run::{Target, TestResult},
};

use super::{attempt::Attempt, clocks};

/// `attempt` has `target` alone.
pub(super) fn run(attempt: &Attempt<'_>, target: Target<'_>, step: Step) -> TestResult {
    let (context, gpu, start) = (attempt.context, &target.gpu.uuid, Instant::now());
    let _promise = match clocks::promise_to_restore(context, gpu) {
        Ok(promise) => promise,
        Err(error) => {
            let reason = format!(
                "cannot write to {}: {error}",
                context.config.paths.runtime_dir.display()
            );
            return target.result(Test::Shmoo, Outcome::Unknown, reason);
        }
    };
    let mut result = match clocks::list(context, gpu) {
        Ok(supported) => burn::judge_shmoo(
            target,
            &visit(attempt, target, step, &burn::shmoo_grid(&supported)),
        ),
        Err(error) => target.result(
            Test::Shmoo,
            Outcome::Skipped,
            format!("cannot list the clocks: {error}"),
        ),
    };
    if let Err(error) = clocks::restore(context, gpu) {
        let detail = format!(
            "the clocks may still be locked ({error}); {}",
            result.detail
        );
        let action = format!("nvidia-smi -i {gpu} -rgc, and the same with -rmc, or reboot");
        let unlock = Advice::new(
            Blame::Configuration,
            Remedy::Clocks,
            action,
            Clears::Operator,
        );
        result = TestResult {
            advice: result.advice.or(Some(unlock)),
            evidence: result.evidence,
            ..target.result(Test::Shmoo, Outcome::Fail, detail)
        };
    }
    result.seconds = start.elapsed().as_secs_f64();
    result
}

/// Goes on past a wrong answer, which is what the map is for, but not past a GPU that is gone.
fn visit(
    attempt: &Attempt<'_>,
    target: Target<'_>,
    step: Step,
    grid: &[Clocks],
) -> Vec<(Clocks, TestResult)> {
    let steps = burn::shmoo_steps(step, grid.len());
    let mut points = Vec::new();
    for &clocks in grid {
        let done = step
            .duration
            .mul_f64(points.len() as f64 / grid.len() as f64);
        attempt
            .progress
            .report(&target.gpu.uuid, Test::Shmoo, done.as_secs_f64());
        let runs = Attempt {
            clocks: Some(clocks),
            ..*attempt
        }
        .run(&steps);
        let halted = runs.iter().find(|run| run.measurement.halt.is_some());
        let Some(run) = halted.or(runs.last()) else {
            break;
        };
        let result = burn::judge(target, run);
        let go_on = result.outcome != Outcome::Skipped && run.recurrence != Recurrence::NeedsReset;
        points.push((clocks, result));
        if !go_on {
            break;
        }
    }
    points
}
