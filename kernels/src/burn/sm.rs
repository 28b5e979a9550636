//! `sm`: every SM computes the same signature for each of its units, and says who it is.

use std::collections::{BTreeMap, BTreeSet};

use gpunode_core::{
    burn::{FaultyUnit, Mismatch, SmMap, Unit},
    text::counted,
};

use super::{
    device::{Device, Kernel, Result, Signatures, Upset},
    pattern::derive,
    signature::Block,
    trial::{Allocation, Pacer, Trial, read_words},
};

const RECORD_WORDS: usize = 1 + Unit::ALL.len();
/// Blocks for each SM in one launch.
const FEWEST_WAVES: u64 = 2;
const MOST_WAVES: u64 = 256;
/// An SM that took no block in this many launches does not run.
const LAUNCHES_TO_REACH_ALL: u64 = 8;

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let (device, facts) = (trial.device, trial.device.facts());
    let mut seen = BTreeSet::new();
    let mut pacer = Pacer::new(FEWEST_WAVES);
    for launch in 1.. {
        let waves = pacer.units().clamp(FEWEST_WAVES, MOST_WAVES);
        let found = examine(device, derive(trial.seed, launch), waves, Upset::default())?;
        seen.extend(&found.seen);
        trial.metric("sms_seen", seen.len() as f64);
        trial.measured.sms = Some(SmMap {
            seen: seen.iter().copied().collect(),
            faulty: found.faulty.keys().copied().collect(),
        });
        found.all_right()?;
        let signatures = waves as usize * facts.sms as usize * units(device).count();
        pacer.took(waves, trial.credit(signatures as f64)?);
        match seen.len() >= facts.sms as usize {
            true if trial.time_is_up() => break,
            false if launch == LAUNCHES_TO_REACH_ALL => {
                return Err(
                    Mismatch::new(format!("only {} of {} SMs ran", seen.len(), facts.sms)).into(),
                );
            }
            _ => {}
        }
    }
    trial.metric("signatures_verified", trial.measured.work);
    trial.measured.coverage = format!(
        "all {} SMs gave the right signature in {} units",
        seen.len(),
        units(device).count()
    );
    Ok(())
}

pub(super) fn units(device: &dyn Device) -> impl Iterator<Item = Unit> {
    let tensor_cores = device.facts().has_tensor_cores();
    Unit::ALL
        .iter()
        .copied()
        .filter(move |&unit| tensor_cores || unit != Unit::Tensor)
}

#[derive(Debug, Default)]
pub(super) struct Findings {
    pub seen: BTreeSet<u32>,
    /// With the expected signature and the actual one.
    pub faulty: BTreeMap<FaultyUnit, (u64, u64)>,
}

impl Findings {
    pub(super) fn all_right(&self) -> Result<()> {
        let Some((FaultyUnit { sm, unit }, &(expected, actual))) = self.faulty.first_key_value()
        else {
            return Ok(());
        };
        let mut what = format!("wrong signature from the {unit} unit of SM {sm}");
        if let others @ 1.. = self.faulty.len() - 1 {
            what += &format!(" and {}", counted(others, "other unit"));
        }
        Err(Mismatch {
            sm: Some(*sm),
            ..Mismatch::new(what).bits(expected, actual)
        }
        .into())
    }
}

/// Runs `waves` blocks for each SM, and judges every one.
pub(super) fn examine(
    device: &dyn Device,
    seed: u64,
    waves: u64,
    upset: Upset,
) -> Result<Findings> {
    let facts = device.facts();
    let block = Block {
        seed,
        threads: facts.block_threads,
        // A block that takes all of the shared memory has its SM to itself.
        shared_words: facts.shared_bytes / 4,
    };
    let blocks = waves * u64::from(facts.sms);
    let records = Allocation::new(device, 8 * blocks * RECORD_WORDS as u64)?;
    device.fill(records.region, 0)?;
    device.launch(Kernel::Signatures(Signatures {
        records: records.region.address,
        blocks,
        seed,
        shared_words: block.shared_words.into(),
        upset,
    }))?;
    let known: Vec<_> = units(device)
        .map(|unit| (unit, block.signature(unit, 0)))
        .collect();
    judge(&read_words(device, records.region)?, &known)
}

fn judge(records: &[u64], known: &[(Unit, Option<u64>)]) -> Result<Findings> {
    let records = || records.chunks(RECORD_WORDS);
    if let idle @ 1.. = records().filter(|record| record[0] == 0).count() {
        return Err(Mismatch::new(format!("{idle} blocks of a kernel never ran")).into());
    }
    let mut findings = Findings::default();
    for &(unit, known) in known {
        let answers =
            || records().map(|record| ((record[0] - 1) as u32, record[1 + unit as usize]));
        let expected = known.or_else(|| vote(&answers().collect()));
        for (sm, actual) in answers() {
            findings.seen.insert(sm);
            if Some(actual) != expected {
                findings
                    .faulty
                    .insert(FaultyUnit { sm, unit }, (expected.unwrap_or(0), actual));
            }
        }
    }
    Ok(findings)
}

/// The answer of more than half of the SMs.
fn vote(answers: &BTreeMap<u32, u64>) -> Option<u64> {
    let mut votes: Vec<u64> = answers.values().copied().collect();
    votes.sort_unstable();
    let middle = *votes.get(votes.len() / 2)?;
    (2 * votes.iter().filter(|&&vote| vote == middle).count() > votes.len()).then_some(middle)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The SMs that are found faulty, if blocks gave these answers in the tensor unit.
    fn faulty(answers: &[(u64, u64)], known: Option<u64>) -> Vec<u32> {
        let record = |&(sm, answer)| std::iter::once(sm + 1).chain([answer; RECORD_WORDS - 1]);
        let records: Vec<u64> = answers.iter().flat_map(record).collect();
        let findings = judge(&records, &[(Unit::Tensor, known)]).unwrap();
        findings.faulty.keys().map(|faulty| faulty.sm).collect()
    }

    #[test]
    fn an_sm_has_one_vote_however_many_blocks_it_took() {
        assert_eq!(faulty(&[(0, 7), (1, 7), (2, 9), (2, 9), (2, 9)], None), [2]);
    }

    #[test]
    fn with_no_majority_nobody_is_right() {
        assert_eq!(faulty(&[(0, 7), (1, 9)], None), [0, 1]);
    }

    #[test]
    fn a_known_answer_outweighs_any_majority() {
        assert_eq!(faulty(&[(0, 9), (1, 9), (2, 7)], Some(7)), [0, 1]);
    }

    #[test]
    fn a_block_that_never_ran_is_a_mismatch() {
        assert!(judge(&[0; RECORD_WORDS], &[]).is_err());
    }
}
