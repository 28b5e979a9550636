//! Asks a program for every answer, and counts the wrong ones.

use std::hash::{DefaultHasher, Hash, Hasher};

use gpunode_core::toolchain::{Cause, Failure, FamilyResult, Stage, WrongAnswer};

use super::{Probe, Program, probes};

/// Runs of a family whose first was wrong, which tell a miscompilation from a fault that moves.
const REPEATS: usize = 3;

/// Inputs from one seed, with the answers that they must get.
pub struct Suite(Vec<Cases>);

struct Cases {
    probe: &'static Probe,
    inputs: Vec<u32>,
    expected: Vec<u32>,
}

/// One wrong case: its probe's place in the family, its number, and the words that came back.
#[derive(PartialEq, Eq, Hash)]
struct Miss(usize, usize, Vec<u32>);

impl Suite {
    pub fn kernels(seed: u64) -> Self {
        Self::of(probes::kernels(), seed)
    }

    pub fn cublas(seed: u64) -> Self {
        Self::of([&probes::CUBLAS].into_iter(), seed)
    }

    fn of(probes: impl Iterator<Item = &'static Probe>, seed: u64) -> Self {
        let cases = probes.map(|probe| {
            let inputs = probe.generate(seed);
            Cases {
                probe,
                expected: probe.answers(&inputs),
                inputs,
            }
        });
        Self(cases.collect())
    }

    /// Adds each family to `results` as it ends. Gives up at an error, or when `stopped` says so.
    pub fn run(
        &self,
        program: &dyn Program,
        results: &mut Vec<FamilyResult>,
        stopped: impl Fn() -> bool,
    ) -> Result<(), Failure> {
        let families = self.0.chunk_by(|a, b| a.probe.family == b.probe.family);
        for family in families.take_while(|_| !stopped()) {
            results.push(run_family(family, program)?);
        }
        match results.iter().find_map(|result| result.wrong.as_ref()) {
            Some(wrong) => Err(Failure::new(Stage::Answer, Cause::WrongAnswer, wrong)),
            None => Ok(()),
        }
    }
}

fn run_family(family: &[Cases], program: &dyn Program) -> Result<FamilyResult, Failure> {
    let first = misses(family, program)?;
    let mut wrong = None;
    if let Some(Miss(place, case, actual)) = first.first() {
        let mut repeats = true;
        for _ in 0..REPEATS {
            repeats &= misses(family, program)? == first;
        }
        let mut hasher = DefaultHasher::new();
        first.hash(&mut hasher);
        let cases = &family[*place];
        let words = |all: &[u32], width| hexadecimal(&all[case * width..][..width]);
        wrong = Some(WrongAnswer {
            probe: cases.probe.name.to_owned(),
            case: *case,
            input: words(&cases.inputs, cases.probe.inputs),
            expected: words(&cases.expected, cases.probe.outputs),
            actual: hexadecimal(actual),
            repeats,
            digest: hasher.finish() as u32,
        });
    }
    let total: usize = family.iter().map(|cases| cases.probe.cases).sum();
    Ok(FamilyResult {
        family: family[0].probe.family,
        passed: total - first.len(),
        failed: first.len(),
        wrong,
    })
}

fn misses(family: &[Cases], program: &dyn Program) -> Result<Vec<Miss>, Failure> {
    let mut misses = Vec::new();
    for (place, cases) in family.iter().enumerate() {
        let probe = cases.probe;
        let answers = program.answer(probe, &cases.inputs)?;
        let mut answers = answers.chunks_exact(probe.outputs);
        for (case, expected) in cases.expected.chunks(probe.outputs).enumerate() {
            let actual = answers.next().unwrap_or_default();
            if actual.is_empty() || !(probe.accepts)(expected, actual) {
                misses.push(Miss(place, case, actual.to_vec()));
            }
        }
    }
    Ok(misses)
}

fn hexadecimal(words: &[u32]) -> Vec<String> {
    words.iter().map(|word| format!("{word:08x}")).collect()
}
