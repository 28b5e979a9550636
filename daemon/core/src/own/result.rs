//! Puts each decision into words, with its outcome, advice and evidence.

use serde_json::json;

use super::{
    Cutoff, Trial,
    vote::{Decision, decide},
};
use crate::{
    catalogue::{OwnName, Remedy},
    run::Facts,
};
use crate::{
    catalogue::{Selection, Test},
    finding::{Advice, Blame, Clears, Outcome, WRONG_ANSWERS},
    run::TestResult,
    text::counted,
};

/// Enough of a digest for a person to tell outputs apart.
const DIGITS_SHOWN: usize = 12;

/// One result for each of the finished `trials`.
pub fn results(name: OwnName, trials: &[Trial<'_>]) -> Vec<TestResult> {
    let result = |trial| result(name, trial, decide(trial, trials));
    trials.iter().map(result).collect()
}

fn result(name: OwnName, trial: &Trial<'_>, decision: Decision<'_>) -> TestResult {
    use Decision::*;
    let (outcome, compared) = match decision {
        Agrees { .. } => (Outcome::Pass, true),
        Repeats => (Outcome::Pass, false),
        OddOneOut { .. } => (Outcome::Fail, true),
        Unconfirmed { .. } | Disputed | Unsteady | DiffersEverywhere => (Outcome::Warn, true),
        VariesEverywhere => (Outcome::Warn, false),
        Broken(_) | TimeoutTooTight | CutOff(Cutoff::Blind(_)) => (Outcome::Unknown, false),
        CutOff(Cutoff::Interrupted(_)) => (Outcome::Skipped, false),
    };
    // With no --gpu, since one GPU alone cannot show a difference.
    let replay = format!("gpunodectl diag {name}");
    let detail = detail(name, trial, decision);
    TestResult {
        meaning: meaning(trial, decision).map(String::from),
        seconds: trial.seconds,
        interrupted: matches!(decision, CutOff(Cutoff::Interrupted(_))),
        facts: Facts {
            compared,
            ..Facts::default()
        },
        advice: (outcome == Outcome::Fail).then(|| advice(name, trial, &replay)),
        replay: Some(replay),
        evidence: [("runs".into(), json!(trial.executions))].into(),
        ..trial.target.result(Test::Own(name), outcome, detail)
    }
}

fn meaning(trial: &Trial<'_>, decision: Decision<'_>) -> Option<&'static str> {
    use Decision::*;
    Some(match decision {
        OddOneOut { .. } if trial.breakage().is_some() => "the GPU fails a program that others run",
        OddOneOut { .. } => WRONG_ANSWERS,
        Unconfirmed { .. } | Disputed | Unsteady => "the GPU may compute wrong answers",
        DiffersEverywhere | VariesEverywhere => "the site's program is not deterministic",
        Broken(_) | TimeoutTooTight => "the site's program does not finish",
        Agrees { .. } | Repeats | CutOff(_) => return None,
    })
}

fn detail(name: OwnName, trial: &Trial<'_>, decision: Decision<'_>) -> String {
    let noun = match trial.target.instance {
        Some(_) => "equal MIG instance",
        None => "equal GPU",
    };
    let digest = trial.steady_digest().unwrap_or_default();
    let output = format!("output {digest:.DIGITS_SHOWN$}");
    let runs = counted(trial.executions.len(), "run");
    let strayed = |equals| {
        let equals = counted(equals, noun);
        match trial.breakage() {
            Some(breakage) => format!("the program works on {equals}, but here it {breakage}"),
            None => format!("the output differs from that of {equals}"),
        }
    };
    match decision {
        Decision::Agrees { equals } => {
            format!("{output} in {runs}, as on {}", counted(equals, noun))
        }
        Decision::Repeats => format!("{output} in {runs}; no majority of {noun}s to compare with"),
        Decision::OddOneOut { equals } => format!("{}; a rerun confirms it", strayed(equals)),
        Decision::Unconfirmed { equals } => format!(
            "{}; not confirmed, so it may be this GPU or a program that is not deterministic",
            strayed(equals)
        ),
        Decision::Disputed => format!(
            "{output} in {runs}, but an {noun} repeats another, and no majority says which is right"
        ),
        Decision::Unsteady => format!(
            "the output differs between runs here but not on every {noun}, and no majority says \
             whether this GPU is wrong or the program is not deterministic"
        ),
        Decision::VariesEverywhere => format!(
            "not deterministic: the output differs between runs, and no {noun} shows that it need not"
        ),
        Decision::DiffersEverywhere => format!(
            "not deterministic: each {noun} repeats an output of its own; does it name the GPU?"
        ),
        Decision::Broken(breakage) => {
            format!("the program {breakage}; that says nothing about the GPU: see tests.own.{name}")
        }
        Decision::TimeoutTooTight => format!(
            "the program timed out here, and nearly did elsewhere: raise tests.own.{name}.timeout"
        ),
        Decision::CutOff(Cutoff::Interrupted(reason) | Cutoff::Blind(reason)) => reason.clone(),
    }
}

fn advice(name: OwnName, trial: &Trial<'_>, replay: &str) -> Advice {
    let (remedy, step) = match trial.breakage() {
        Some(_) => (
            Remedy::Reset,
            "reset the GPU (nvidia-smi -r -i ADDRESS) or reboot",
        ),
        None => (
            Remedy::Rma,
            "reseat the GPU, and replace it if it fails again",
        ),
    };
    let action = format!("gpunodectl bundle, then {step}; to see it again: {replay}");
    let clears = Clears::Retest {
        test: Selection::Test(Test::Own(name)),
        at_least: None,
    };
    Advice {
        needs_siblings: true,
        wrong_answer: trial.breakage().is_none(),
        ..Advice::new(Blame::Hardware, remedy, action, clears)
    }
}
