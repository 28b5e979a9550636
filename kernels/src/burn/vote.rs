//! Judges the signatures of blocks that all did the same work: by the host's answer where it has
//! one, and else by the SMs' majority.

use std::collections::{BTreeMap, BTreeSet};

use gpunode_core::{
    burn::{Halt, Mismatch},
    text::counted,
};

use super::device::Result;

/// One signature of every block.
pub(super) struct Question<'a> {
    /// What it is the signature of, such as an instruction.
    pub name: &'a str,
    pub known: Option<u64>,
}

/// A record is one more than an SM's number, and then an answer to each question. Gives the SM of
/// each block. If they all agree on something that the host does not expect, gpunode or the
/// driver's compiler is wrong, and the family is `Unsupported`.
pub(super) fn count(family: &str, questions: &[Question<'_>], records: &[u64]) -> Result<Vec<u32>> {
    let records = || records.chunks(1 + questions.len());
    if let idle @ 1.. = records().filter(|record| record[0] == 0).count() {
        return Err(Mismatch::new(format!("{idle} blocks of a kernel never ran")).into());
    }
    let sms = Vec::from_iter(records().map(|record| (record[0] - 1) as u32));
    let mut unexpected = None;
    for (place, question) in questions.iter().enumerate() {
        let answers = records().map(|record| record[1 + place]);
        let answers = Vec::from_iter(sms.iter().copied().zip(answers));
        let given = |known: &u64| answers.iter().any(|(_, answer)| answer == known);
        let right = question.known.filter(given).or_else(|| majority(&answers));
        let wrong = answers.iter().filter(|(_, answer)| Some(*answer) != right);
        let wrong = BTreeMap::from_iter(wrong.copied());
        if !wrong.is_empty() {
            return Err(mismatch(family, question.name, right, &wrong).into());
        }
        if question.known.is_some_and(|known| Some(known) != right) {
            unexpected.get_or_insert(question.name);
        }
    }
    match unexpected {
        Some(name) => Err(Halt::Unsupported(format!(
            "every SM gives the same unexpected answer for {name}"
        ))),
        None => Ok(sms),
    }
}

/// The answer of more than half of the SMs, each of which has one vote.
fn majority(answers: &[(u32, u64)]) -> Option<u64> {
    let by_sm = BTreeMap::from_iter(answers.iter().copied());
    let mut votes = Vec::from_iter(by_sm.into_values());
    votes.sort_unstable();
    let middle = *votes.get(votes.len() / 2)?;
    (2 * votes.iter().filter(|&&vote| vote == middle).count() > votes.len()).then_some(middle)
}

fn mismatch(family: &str, name: &str, right: Option<u64>, wrong: &BTreeMap<u32, u64>) -> Mismatch {
    let place = format!("in the {family} family ({name})");
    let found = match right.zip(wrong.first_key_value()) {
        Some((right, (&sm, &actual))) => {
            let culprits = match wrong.len() - 1 {
                0 => format!("SM {sm} gives"),
                others => format!("SM {sm} and {} give", counted(others, "other")),
            };
            Mismatch {
                sm: Some(sm),
                ..Mismatch::new(format!("{culprits} wrong results {place}")).bits(right, actual)
            }
        }
        None => Mismatch::new(format!("the SMs disagree, with no majority, {place}")),
    };
    Mismatch {
        family: Some(family.into()),
        instruction: Some(name.into()),
        sms: BTreeSet::from_iter(wrong.keys().copied()),
        ..found
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn counted(answers: &[(u64, u64)], known: Option<u64>) -> Result<Vec<u32>> {
        let records = Vec::from_iter(answers.iter().flat_map(|&(sm, answer)| [sm + 1, answer]));
        let name = "fma.rn.f32";
        count("fp32", &[Question { name, known }], &records)
    }

    fn blamed(answers: &[(u64, u64)], known: Option<u64>) -> (Option<u32>, Vec<u32>) {
        match counted(answers, known) {
            Err(Halt::Mismatch(found)) => (found.sm, Vec::from_iter(found.sms)),
            other => panic!("{other:?}"),
        }
    }

    #[test]
    fn sms_that_agree_are_right() {
        for known in [None, Some(7)] {
            assert_eq!(counted(&[(0, 7), (4, 7)], known), Ok(vec![0, 4]));
        }
    }

    #[test]
    fn an_sm_has_one_vote_however_many_blocks_it_took() {
        let answers = [(0, 7), (1, 7), (2, 9), (2, 9), (2, 9)];
        assert_eq!(blamed(&answers, None), (Some(2), vec![2]));
    }

    #[test]
    fn with_no_majority_nobody_is_right_and_no_sm_is_singled_out() {
        assert_eq!(blamed(&[(0, 7), (1, 9)], None), (None, vec![0, 1]));
    }

    #[test]
    fn a_known_answer_that_one_sm_gives_outweighs_any_majority() {
        let answers = [(0, 9), (1, 9), (2, 7)];
        assert_eq!(blamed(&answers, Some(7)), (Some(0), vec![0, 1]));
    }

    #[test]
    fn one_unexpected_answer_from_every_sm_blames_none() {
        let halt = counted(&[(0, 9), (1, 9), (2, 9)], Some(7)).unwrap_err();
        assert!(matches!(halt, Halt::Unsupported(_)), "{halt}");
    }

    #[test]
    fn an_unexpected_answer_does_not_hide_an_sm_that_differs_from_the_rest() {
        let answers = [(0, 9), (1, 9), (2, 8)];
        assert_eq!(blamed(&answers, Some(7)), (Some(2), vec![2]));
    }

    #[test]
    fn a_block_that_never_ran_is_a_mismatch() {
        assert!(count("fp32", &[], &[0]).unwrap_err().is_fault());
    }
}
