//! Fills host memory from a seed and checks it, as fast as the memory goes.

use gpunode_core::whole_node::WrongBytes;

/// Words that are checked together, without a branch.
const BLOCK: usize = 512;

/// The words are `first`, `first + stride` and so on. An odd stride makes them all differ.
fn series(seed: u64) -> (u64, u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    (random.u64(..), random.u64(..) | 1)
}

pub fn fill(words: &mut [u64], seed: u64) {
    let (mut next, stride) = series(seed);
    for word in words {
        *word = next;
        next = next.wrapping_add(stride);
    }
}

/// How `words` differ from what [`fill`] writes for `seed`.
pub fn check(words: &[u64], seed: u64) -> Option<WrongBytes> {
    let (mut next, stride) = series(seed);
    let mut wrong: Option<WrongBytes> = None;
    for (number, block) in words.chunks(BLOCK).enumerate() {
        let (mut expected, mut differences) = (next, 0);
        for word in block {
            differences |= word ^ next;
            next = next.wrapping_add(stride);
        }
        if differences == 0 {
            continue;
        }
        let found = wrong.get_or_insert(WrongBytes {
            count: 0,
            offset: (number * BLOCK * 8) as u64,
            bits: differences,
        });
        let count_before = found.count;
        for (place, word) in block.iter().enumerate() {
            let bits = word ^ expected;
            if bits != 0 && found.count == 0 {
                (found.offset, found.bits) = (((number * BLOCK + place) * 8) as u64, bits);
            }
            found.count += bits.to_le_bytes().iter().filter(|&&byte| byte != 0).count() as u64;
            expected = expected.wrapping_add(stride);
        }
        // The second reading may be right, and the first still counts.
        found.count = found.count.max(count_before + 1);
    }
    wrong
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_flipped_bit_is_found_wherever_it_is() {
        let mut words = vec![0; 2 * BLOCK + 3];
        fill(&mut words, 7);
        assert_eq!(check(&words, 7), None);
        for place in 0..words.len() {
            let bits = 1 << (place % 64);
            words[place] ^= bits;
            let offset = 8 * place as u64;
            assert_eq!(
                check(&words, 7),
                Some(WrongBytes {
                    count: 1,
                    offset,
                    bits
                })
            );
            words[place] ^= bits;
        }
    }

    #[test]
    fn stale_and_misplaced_data_are_wrong() {
        let mut words = vec![0; 2 * BLOCK];
        fill(&mut words, 7);
        assert!(check(&words, 8).unwrap().count > 8000);
        words.rotate_left(BLOCK);
        assert!(check(&words, 7).is_some());
    }
}
