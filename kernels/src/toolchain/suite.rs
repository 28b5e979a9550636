//! Asks a program for every answer, and counts the wrong ones.

use std::hash::{DefaultHasher, Hash, Hasher};

use gpunode_core::toolchain::{Cause, Failure, FamilyResult, Stage, WrongAnswer};

use super::{
    probes::{self, Probe},
    program::Program,
};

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
        let probe = cases.probe;
        let expected = &cases.expected[case * probe.outputs..][..probe.outputs];
        let wrong_by_itself = |&word: &usize| {
            let mut mixed = expected.to_vec();
            mixed[word] = actual[word];
            !(probe.accepts)(expected, &mixed)
        };
        wrong = Some(WrongAnswer {
            probe: probe.name.to_owned(),
            case: *case,
            input: hexadecimal(&cases.inputs[case * probe.inputs..][..probe.inputs]),
            expected: hexadecimal(expected),
            actual: hexadecimal(actual),
            word: (0..actual.len()).find(wrong_by_itself).unwrap_or(0),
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::toolchain::{Code, CudaDevice, Device};

    /// Answers rightly, but for what its function does to the answers.
    struct Spoilt<F>(F);

    impl<F: Fn(&mut Vec<u32>)> Program for Spoilt<F> {
        fn answer(&self, probe: &Probe, inputs: &[u32]) -> Result<Vec<u32>, Failure> {
            let mut answers = probe.answers(inputs);
            self.0(&mut answers);
            Ok(answers)
        }
    }

    fn results(spoil: impl Fn(&mut Vec<u32>)) -> Vec<FamilyResult> {
        let mut results = Vec::new();
        let outcome = Suite::kernels(3).run(&Spoilt(spoil), &mut results, || false);
        assert_eq!(outcome.unwrap_err().stage, Stage::Answer);
        results
    }

    #[test]
    fn the_borrow_of_cuda_7_is_reported_with_its_words() {
        let carry = results(|answers| answers[1] -= u32::from(answers[1] == 0x2222_2222)).remove(0);
        let wrong = carry.wrong.unwrap();
        assert_eq!((carry.failed, wrong.word, wrong.repeats), (1, 1, true));
        assert_eq!(wrong.input[..3], ["11111111", "22222222", "33333333"]);
        assert_eq!(wrong.expected, wrong.input[..3]);
        assert_eq!(wrong.actual, ["11111111", "22222221", "33333333"]);
    }

    #[test]
    fn missing_answers_are_wrong_in_every_family() {
        assert!(results(Vec::clear).iter().all(|family| family.passed == 0));
    }

    /// Every run draws a fresh seed, so a rare case outside a function's allowance would drain nodes.
    #[test]
    #[ignore = "needs a GPU"]
    fn no_seed_raises_a_false_alarm() {
        let device = CudaDevice::open().unwrap();
        let check = |seeds: std::ops::Range<u64>| {
            let program = device.load(&Code::Embedded).unwrap();
            let alarms = seeds.filter_map(|seed| {
                let mut families = Vec::new();
                let outcome = Suite::kernels(seed).run(program.as_ref(), &mut families, || false);
                families.retain(|family| family.failed > 0);
                Some(format!("seed {seed}: {:?} {families:?}", outcome.err()?))
            });
            alarms.take(2).collect::<Vec<_>>()
        };
        let alarms: Vec<String> = std::thread::scope(|scope| {
            let starts = (0..16).map(|part| part * 125);
            let threads = Vec::from_iter(starts.map(|at| scope.spawn(move || check(at..at + 125))));
            let finished = threads.into_iter().map(|thread| thread.join().unwrap());
            finished.flatten().collect()
        });
        assert!(alarms.is_empty(), "{}", alarms.join("\n"));
    }
}
