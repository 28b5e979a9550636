use proptest::prelude::*;
use serde_json::json;

use super::{Decision::*, *};
use crate::{gpu::Gpu, run::Target};

const TIMEOUT: f64 = 60.0;

/// GPUs, each with a script that has one letter for each run. A letter is an output, except that
/// `!` crashes, `T` times out, `.` is interrupted, and `S` is the output `a` just in time.
struct Node {
    gpus: Vec<Gpu>,
    /// The card, the MIG instance and the script.
    targets: Vec<(usize, Option<Instance>, String)>,
}

/// Its UUID and its profile.
type Instance = (String, &'static str);

fn node(scripts: &str) -> Node {
    let gpu = |index: usize| {
        let pci = format!("0000:{:02x}:00.0", index + 1);
        let gpu =
            json!({"uuid": format!("GPU-{index}"), "pci": pci, "name": "H100", "index": index});
        serde_json::from_value(gpu).unwrap()
    };
    let scripts = scripts.split(' ').enumerate();
    let targets = Vec::from_iter(scripts.map(|(card, script)| (card, None, script.to_owned())));
    Node {
        gpus: (0..targets.len()).map(gpu).collect(),
        targets,
    }
}

/// Makes each target an instance of the given card and profile. An empty profile is unknown.
fn mig(scripts: &str, instances: &[(usize, &'static str)]) -> Node {
    let mut node = node(scripts);
    for (place, &(card, profile)) in instances.iter().enumerate() {
        node.targets[place].0 = card;
        node.targets[place].1 = Some((format!("MIG-{place}"), profile));
    }
    node
}

impl Node {
    /// The finished trials, and who ran in each round.
    fn play(&self) -> (Vec<Trial<'_>>, Vec<Vec<usize>>) {
        let mut trials = Vec::from_iter(self.targets.iter().map(|(card, instance, _)| {
            Trial {
                mig_profile: (instance.as_ref())
                    .map(|(_, profile)| (*profile).to_owned())
                    .filter(|profile| !profile.is_empty()),
                ..Trial::new(Target {
                    gpu: &self.gpus[*card],
                    instance: instance.as_ref().map(|(uuid, _)| uuid.as_str()),
                })
            }
        }));
        let mut rounds = Vec::new();
        loop {
            let round = next_to_run(&trials);
            if round.is_empty() {
                return (trials, rounds);
            }
            for &place in &round {
                let trial = &mut trials[place];
                let mut script = self.targets[place].2.chars();
                let (answer, seconds) = match script.nth(trial.executions.len()).unwrap() {
                    '.' => {
                        trial.cutoff = Some(taken());
                        continue;
                    }
                    '!' => (Answer::Broke(crash()), 1.0),
                    'T' => (Answer::Broke(Breakage::TimedOut), TIMEOUT),
                    'S' => (Answer::Sha256("a".into()), TIMEOUT - 1.0),
                    output => (Answer::Sha256(output.into()), 1.0),
                };
                trial.executions.push(Execution { answer, seconds });
            }
            rounds.push(round);
        }
    }

    #[track_caller]
    fn gives(&self, expected: &[Decision<'_>]) {
        let (trials, _) = self.play();
        let decisions = Vec::from_iter(trials.iter().map(|trial| decide(trial, &trials)));
        assert_eq!(decisions, expected);
    }

    /// The first two GPUs are the majority.
    #[track_caller]
    fn third_is(&self, expected: Decision<'_>) {
        self.gives(&[Agrees { equals: 1 }, Agrees { equals: 1 }, expected]);
    }
}

fn crash() -> Breakage {
    Breakage::Failed("signal 11".into())
}

fn taken() -> Cutoff {
    Cutoff::Interrupted("taken".into())
}

#[test]
fn equals_that_agree_run_twice_and_pass() {
    let node = node("aa aa aa");
    node.gives(&[Agrees { equals: 2 }; 3]);
    assert_eq!(node.play().1, [[0, 1, 2]; 2]);
}

#[test]
fn each_stray_reruns_alone_and_then_the_majority_does() {
    let (_, rounds) = node("aaa bbb aaa ccc aaa").play();
    assert_eq!(rounds[2..], [vec![1], vec![3], vec![0, 2, 4]]);
}

#[test]
fn the_odd_one_out_fails_however_it_is_wrong_again() {
    for odd in ["bbb", "bcd", "abb", "bac", "!!!", "TTT", "b!T"] {
        node(&format!("aaa aaa {odd}")).third_is(OddOneOut { equals: 2 });
    }
}

#[test]
fn a_gpu_that_is_right_in_the_rerun_does_not_fail() {
    for odd in ["baa", "aba", "bba", "!!a", "TTa"] {
        node(&format!("aaa aaa {odd}")).third_is(Unconfirmed { equals: 2 });
    }
}

#[test]
fn a_timeout_that_its_equals_nearly_hit_is_not_the_gpus_fault() {
    node("SSS SSS TTT").third_is(TimeoutTooTight);
    node("SSS SSS baT").third_is(Unconfirmed { equals: 2 });
}

#[test]
fn one_gpu_can_only_repeat() {
    node("aa").gives(&[Repeats]);
    node("ab").gives(&[VariesEverywhere]);
    node("a!").gives(&[Broken(&crash())]);
}

#[test]
fn two_gpus_that_differ_have_no_majority() {
    node("aa aa").gives(&[Agrees { equals: 1 }; 2]);
    node("aa bb").gives(&[Disputed; 2]);
    node("aa bc").gives(&[Repeats, Unsteady]);
    node("aa !!").gives(&[Repeats, Broken(&crash())]);
}

#[test]
fn half_is_no_majority() {
    node("aa aa bb bb").gives(&[Disputed; 4]);
}

#[test]
fn a_program_that_differs_everywhere_is_not_deterministic() {
    node("ab cd ef").gives(&[VariesEverywhere; 3]);
    node("ab ab ab").gives(&[VariesEverywhere; 3]);
    node("aa bb cc").gives(&[DiffersEverywhere; 3]);
}

#[test]
fn a_program_that_changes_under_the_test_confirms_nothing() {
    node("aab aab abb").gives(&[VariesEverywhere; 3]);
    node("aa! aa! a!!").gives(&[Broken(&crash()); 3]);
}

#[test]
fn gpus_that_are_each_wrong_now_and_then_point_at_the_program() {
    let (agrees, unconfirmed) = (Agrees { equals: 2 }, Unconfirmed { equals: 3 });
    node("aaa aaa aaa abb baa").gives(&[agrees, agrees, agrees, unconfirmed, unconfirmed]);
    node("aaa aaa aaa abb aab").gives(&[agrees, agrees, agrees, unconfirmed, unconfirmed]);
    let odd = OddOneOut { equals: 3 };
    node("aaa aaa aaa bcd baa").gives(&[agrees, agrees, agrees, odd, unconfirmed]);
}

#[test]
fn a_program_that_breaks_everywhere_runs_once() {
    node("! ! !").gives(&[Broken(&crash()); 3]);
    node("T T").gives(&[Broken(&Breakage::TimedOut); 2]);
}

#[test]
fn an_interruption_confirms_nothing_and_hides_no_difference() {
    let cut = taken();
    node("aaa aaa bb.").third_is(CutOff(&cut));
    node("a. a. bbb").gives(&[CutOff(&cut), CutOff(&cut), Unconfirmed { equals: 2 }]);
    node(". aa").gives(&[CutOff(&cut), Repeats]);
}

#[test]
fn another_model_is_no_equal() {
    let mut node = node("aa aa bb");
    node.gpus[2].name = "A100".into();
    node.third_is(Repeats);
}

#[test]
fn an_instance_equals_only_those_of_its_profile() {
    mig("aa aa bb", &[(0, "1g"), (0, "1g"), (0, "3g")]).third_is(Repeats);
    mig("aa aa bb", &[(0, "7g"), (1, "7g")]).third_is(Repeats);
    mig("aa aa bb", &[(0, ""); 3]).gives(&[Repeats; 3]);
    mig("aaa aaa bbb", &[(0, "1g"); 3]).third_is(OddOneOut { equals: 2 });
}

#[test]
fn one_card_does_not_outvote_another_by_its_instances() {
    mig("bb bb aa", &[(0, "1g"), (0, "1g"), (1, "1g")]).gives(&[Disputed; 3]);
}

proptest! {
    #[test]
    fn only_a_minority_can_fail_and_only_when_wrong_twice(
        scripts in prop::collection::vec("aaa|[aab!T.]{3}", 1..9),
    ) {
        let node = node(&scripts.join(" "));
        let (trials, _) = node.play();
        let decided = |wanted: fn(Decision<'_>) -> bool| {
            Vec::from_iter(trials.iter().filter(|trial| wanted(decide(trial, &trials))))
        };
        let failed = decided(|decision| matches!(decision, OddOneOut { .. }));
        let sound = decided(|decision| matches!(decision, Agrees { .. }));
        prop_assert!(2 * failed.len() < trials.len());
        for trial in failed {
            prop_assert!(sound.len() >= 2);
            let wrong = trial.executions.iter().filter(|run| run.digest() != sound[0].steady_digest());
            prop_assert!(wrong.count() >= 2);
        }
    }
}
