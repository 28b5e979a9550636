//! The host's version of the chains in `kernels/cuda/burn/sm.cuh`.

use gpunode_core::burn::Unit;

use super::pattern::mix;

const SHORT_CHAIN: usize = 8;
const LONG_CHAIN: usize = 64;
const LIVE_REGISTERS: usize = 40;
const ODD: u32 = 0x2c1b_3c6d;

/// The block that every SM runs.
#[derive(Debug, Clone, Copy)]
pub struct Block {
    pub seed: u64,
    pub threads: u32,
    pub shared_words: u32,
}

impl Block {
    /// The unit's signature with `upset` flipped in its first result. `None` for the units whose
    /// rounding is the hardware's own affair.
    pub fn signature(self, unit: Unit, mut upset: u64) -> Option<u64> {
        let start = |thread| mix(self.seed.wrapping_add(join(unit as u32, thread)));
        let mut states: Vec<u64> = (0..self.threads).map(start).collect();
        let steps = match unit {
            Unit::Registers | Unit::SharedMemory | Unit::Atomics => SHORT_CHAIN,
            _ => LONG_CHAIN,
        };
        for _ in 0..steps {
            let results = self.results(unit, &states)?;
            for (state, result) in states.iter_mut().zip(results) {
                *state = mix(state.wrapping_add(result ^ std::mem::take(&mut upset)));
            }
        }
        Some(states.into_iter().fold(0, u64::wrapping_add))
    }

    fn results(self, unit: Unit, states: &[u64]) -> Option<Vec<u64>> {
        let each = |operation: fn(u64) -> u64| states.iter().copied().map(operation).collect();
        Some(match unit {
            Unit::Integer => each(integer),
            Unit::Fp32 => each(fp32),
            Unit::Fp64 => each(fp64),
            Unit::Registers => each(registers),
            Unit::SharedMemory => shared_memory(states, self.shared_words as usize),
            Unit::Shuffle => states.chunks(32).flat_map(shuffle).collect(),
            Unit::Atomics => atomics(states),
            Unit::SpecialFunction | Unit::Tensor => return None,
        })
    }
}

fn join(high: u32, low: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}

fn halves(state: u64) -> (u32, u32) {
    ((state >> 32) as u32, state as u32)
}

fn fold(words: impl Iterator<Item = u32>) -> u64 {
    words.fold(0, |result, word| {
        result.wrapping_mul(ODD.into()).wrapping_add(word.into())
    })
}

fn integer(state: u64) -> u64 {
    let (high, low) = halves(state);
    let upper = (u128::from(state) * u128::from(state.rotate_left(29))) >> 64;
    (upper as u64)
        .wrapping_add(join(low.reverse_bits(), high / (low >> 16 | 1)))
        .wrapping_add((low.count_ones() << 8 | high.leading_zeros()).into())
}

fn fp32(state: u64) -> u64 {
    let [a, b, c] = [0, 32, 16]
        .map(|shift| f32::from_bits((state >> shift) as u32 & 0x81ff_ffff | 0x3e00_0000));
    join(a.mul_add(b, c).to_bits(), (a * c + b).to_bits())
}

fn fp64(state: u64) -> u64 {
    let [a, b, c] = [0, 21, 42]
        .map(|turn| f64::from_bits(state.rotate_left(turn) & 0x803f_ffff_ffff_ffff | 0x3fc0 << 48));
    a.mul_add(b, c).to_bits() ^ (a * c + b).to_bits().rotate_left(32)
}

fn registers(state: u64) -> u64 {
    let (high, low) = halves(state);
    let mut values: [u32; LIVE_REGISTERS] =
        std::array::from_fn(|index| low.wrapping_add(high.wrapping_mul(index as u32)));
    for index in (0..4).flat_map(|_| 0..LIVE_REGISTERS) {
        values[index] = values[index]
            .wrapping_mul(ODD)
            .wrapping_add(values[(index + 1) % LIVE_REGISTERS] >> 7);
    }
    fold(values.into_iter())
}

fn shared_memory(states: &[u64], words: usize) -> Vec<u64> {
    let threads = states.len();
    let word = |index: usize| halves(states[index % threads].wrapping_mul(2 * index as u64 + 1)).0;
    let result = |thread| {
        fold(
            (thread..words)
                .step_by(threads)
                .map(|index| word(words - 1 - index)),
        )
    };
    (0..threads).map(result).collect()
}

fn shuffle(warp: &[u64]) -> impl Iterator<Item = u64> {
    let ballot: u64 = warp
        .iter()
        .enumerate()
        .map(|(lane, state)| (state >> 32 & 1) << lane)
        .sum();
    (0..32).map(move |lane| {
        let chosen = warp[warp[lane] as usize % 32];
        join(halves(chosen).0, halves(warp[lane ^ 21]).1).wrapping_add(ballot)
    })
}

fn atomics(states: &[u64]) -> Vec<u64> {
    let [mut sums, mut parities, mut maxima] = [[0u32; 32]; 3];
    for (high, low) in states.iter().copied().map(halves) {
        let [sum, parity, maximum] = [low, high, low / 32].map(|bits| bits as usize % 32);
        sums[sum] = sums[sum].wrapping_add(high);
        parities[parity] ^= low;
        maxima[maximum] = maxima[maximum].max(high);
    }
    let result = |lane: usize| join(sums[lane], parities[lane]).wrapping_add(maxima[lane].into());
    (0..states.len())
        .map(|thread| result(thread % 32))
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_wrong_bit_in_any_unit_spreads_over_its_signature() {
        let block = Block {
            seed: 5,
            threads: 32,
            shared_words: 128,
        };
        for &unit in Unit::ALL {
            let Some(right) = block.signature(unit, 0) else {
                continue;
            };
            for bit in 0..64 {
                let changed = (block.signature(unit, 1 << bit).unwrap() ^ right).count_ones();
                assert!(changed >= 16, "{unit}, bit {bit}");
            }
        }
    }
}
