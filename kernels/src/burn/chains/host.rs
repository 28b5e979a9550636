//! One warp's run of a chain, on the host.

use std::collections::BTreeMap;

use super::{
    family::{Family, Instruction},
    hash::{GOLDEN, ODD, STEPS_PER_SCALE, TURN, scramble, source_chain, table_word},
    lane::{Lane, Operands},
    operand::{Place, STRIDES, Space, Values, WARP, uniform_factor, variant_offset},
};
use crate::burn::arguments::Chains;

/// The signature of a block of one warp. `None` if the host cannot compute the instruction.
pub fn signature(family: &Family, instruction: &Instruction, job: &Chains) -> Option<u64> {
    let reference = instruction.reference?;
    Some(run(family, instruction, job, reference).into())
}

pub(super) fn run(
    family: &Family,
    instruction: &Instruction,
    job: &Chains,
    mut execute: impl FnMut(&mut Lane<'_>) -> u128,
) -> u32 {
    let (seed, chains) = (job.seed as u32, family.chains);
    let first = |thread| {
        let start = table_word(!seed, thread);
        let hash = |chain: u32| start.wrapping_mul(GOLDEN.wrapping_mul(2 * chain + 1));
        Vec::from_iter((0..chains as u32).map(hash))
    };
    let mut hashes = Vec::from_iter((0..WARP).map(first));
    let mut changed = BTreeMap::new();
    for step in 0..family.steps(instruction, job.effort as u32) {
        let executions = operands(family, instruction, job, step, &hashes);
        let mut results = vec![Vec::with_capacity(2 * chains); WARP as usize];
        for warp in &executions {
            for (number, results) in results.iter_mut().enumerate() {
                let result = execute(&mut Lane {
                    number,
                    warp,
                    seed,
                    changed: &mut changed,
                });
                let words = 0..instruction.result.words().min(4);
                results.extend(words.map(|word| (result >> (32 * word)) as u32));
            }
        }
        for (hashes, results) in hashes.iter_mut().zip(results) {
            results.chunks(chains).for_each(|row| fold(hashes, row));
        }
    }
    let finish = |hashes: &Vec<u32>| scramble(hashes.iter().fold(0, |sum, &hash| mix(sum, hash)));
    hashes.iter().map(finish).fold(0, u32::wrapping_add)
}

fn mix(hash: u32, word: u32) -> u32 {
    hash.wrapping_mul(ODD).wrapping_add(word)
}

/// The hashes move round a ring whose places multiply and turn by turns. That mixes better than
/// either alone, and shares the work between two of an SM's units.
fn fold(hashes: &mut [u32], words: &[u32]) {
    hashes.rotate_left(1);
    for (place, (hash, &word)) in hashes.iter_mut().zip(words).enumerate() {
        *hash = match place % 2 {
            0 => mix(*hash, word),
            _ => hash.rotate_left(TURN).wrapping_add(word),
        };
    }
}

/// One of `choices`, by a fraction of 2³².
fn pick(fraction: u32, choices: u32) -> u32 {
    ((u64::from(fraction) * u64::from(choices)) >> 32) as u32
}

fn operands(
    family: &Family,
    instruction: &Instruction,
    job: &Chains,
    step: u32,
    hashes: &[Vec<u32>],
) -> Vec<Operands> {
    let count = family.executions(instruction);
    // Half the seed leaves room to count up.
    let tick = job.seed as u32 / 2 + step;
    let mut executions = vec![Operands::default(); count];
    let (mut scales, mut sources) = ([0; 4], 0);
    for (place, operand) in instruction.operands.iter().enumerate() {
        let fraction = tick.wrapping_mul(STRIDES[place % STRIDES.len()]);
        if let Values::Float(float) = operand.values {
            let fraction = (tick - step % STEPS_PER_SCALE).wrapping_mul(STRIDES[place]);
            let followed = float.follows[0] * scales[0] + float.follows[1] * scales[1];
            let scale = float.from + pick(fraction, float.choices).cast_signed() + followed;
            scales[place] = scale.clamp(float.format.lowest(), float.format.highest());
        }
        let (variants, words) = (
            instruction.variants(place, count),
            operand.registers.words(),
        );
        for (execution, lanes) in executions.iter_mut().enumerate() {
            let variant = instruction.variant(place, execution, count);
            let fraction = fraction.wrapping_add(variant_offset(variant, variants));
            for (lane, hashes) in (0..).zip(hashes) {
                let word = |index: usize| {
                    let source = sources + variant * words + index;
                    let hash = hashes[source_chain(source, hashes.len())];
                    let is_low = operand.registers.bits == 64 && index.is_multiple_of(2);
                    match operand.values {
                        Values::Bits(mask) => hash & mask,
                        Values::Uniform => tick.wrapping_mul(uniform_factor(place, variant)),
                        Values::Float(float) if !is_low => {
                            let exponent = (scales[place] + float.format.bias()).cast_unsigned();
                            (hash & float.mask()) + exponent * float.unit()
                        }
                        Values::Address(at) if index == 0 => {
                            offset(at, family, job, fraction, lane)
                        }
                        Values::Address(_) | Values::Tile(_) => 0,
                        Values::Float(_) => hash,
                    }
                };
                let placed = |index| u128::from(word(index)) << (32 * index);
                lanes[lane as usize][place] = (0..words.min(4)).map(placed).sum();
            }
        }
        sources += variants * words;
    }
    executions
}

fn offset(place: Place, family: &Family, job: &Chains, fraction: u32, thread: u32) -> u32 {
    let capacity = match place.space {
        Space::Shared => job.shared_bytes as u32,
        Space::Constant => Space::CONSTANT_BYTES,
        Space::Local => Space::LOCAL_BYTES,
        Space::NearTable => Space::NEAR_TABLE_BYTES,
        Space::Table => job.table_bytes as u32,
        Space::Scratch => job.scratch_bytes as u32,
    };
    let slots = place.slots(family.threads);
    let row = pick(fraction, capacity / (slots * place.bytes));
    (row * slots + (thread ^ (row % WARP)) % slots) * place.bytes
}
