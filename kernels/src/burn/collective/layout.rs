//! What a rank's two buffers must hold in each collective.

use gpunode_core::collective::Collective;

use crate::burn::device::Addends;

/// NCCL is fastest on shares that are multiples of this many floats.
const ALIGNMENT: u64 = 4;

/// One collective at one size, as one rank sees it.
#[derive(Debug, Clone, Copy)]
pub(super) struct Layout {
    pub collective: Collective,
    pub partner: usize,
    rank: u64,
    ranks: u64,
    /// Each rank's part of the elements.
    share: u64,
}

impl Layout {
    /// `bytes` is the larger buffer's size, and is rounded so that the ranks can share it.
    pub(super) fn new(collective: Collective, bytes: u64, rank: usize, ranks: usize) -> Self {
        let share = bytes / 4 / ranks as u64;
        Self {
            collective,
            partner: rank,
            rank: rank as u64,
            ranks: ranks as u64,
            share: (share - share % ALIGNMENT).max(ALIGNMENT),
        }
    }

    pub(super) fn with_partner(self, partner: usize) -> Self {
        Self { partner, ..self }
    }

    pub(super) fn bytes(&self) -> u64 {
        4 * self.share * self.ranks
    }

    pub(super) fn sent(&self, address: u64, seed: u64) -> Addends {
        Addends {
            address,
            elements: match self.collective {
                Collective::AllGather => self.share,
                _ => self.share * self.ranks,
            },
            segments: 1,
            origin: 0,
            first_rank: self.rank,
            ranks: 1,
            seed,
            bits: Addends::bits_for(self.ranks as usize),
            tallies: 0,
        }
    }

    pub(super) fn received(&self, address: u64, seed: u64) -> Addends {
        let (share, all, own) = (self.share, self.ranks, self.share * self.rank);
        let (elements, segments, origin, first_rank, ranks) = match self.collective {
            Collective::AllReduce => (share * all, 1, 0, 0, all),
            Collective::AllGather => (share, all, 0, 0, 1),
            Collective::ReduceScatter => (share, 1, own, 0, all),
            Collective::AllToAll => (share, all, own, 0, 1),
            Collective::SendReceive => (share * all, 1, 0, self.partner as u64, 1),
        };
        Addends {
            elements,
            segments,
            origin,
            first_rank,
            ranks,
            ..self.sent(address, seed)
        }
    }

    /// The rank from which a segment of the result comes with no other rank in between.
    pub(super) fn sender_of(&self, segment: u64) -> Option<usize> {
        match self.collective {
            Collective::AllToAll => Some(segment as usize),
            Collective::SendReceive => Some(self.partner),
            _ => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn floats_add_up_to_the_expected_sum_in_either_order() {
        for ranks in [2, 3, 8, 4096] {
            let of = |rank| Layout::new(Collective::AllReduce, 1 << 20, rank, ranks);
            for index in 0..64 {
                let addends = (0..ranks).map(|rank| of(rank).sent(0, 7).element(0, index));
                let expected = of(0).received(0, 7).element(0, index);
                assert_eq!(addends.clone().sum::<f32>(), expected);
                assert_eq!(addends.rev().sum::<f32>(), expected);
            }
        }
    }

    #[test]
    fn every_bit_of_a_float_takes_both_values() {
        let sent = Layout::new(Collective::AllReduce, 4096, 0, 8).sent(0, 7);
        let bits = (0..1024).map(|index| sent.element(0, index).to_bits());
        let (any, all) = bits.fold((0, u32::MAX), |(any, all), bits| (any | bits, all & bits));
        // The last bits are kept free for the carries of a sum.
        assert_eq!((any, all), (u32::MAX << 4, 0));
    }
}
