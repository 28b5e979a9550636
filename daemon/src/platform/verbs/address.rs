//! What a peer has to know of a queue pair, and the choice of a port's address and partition.

use std::net::Ipv6Addr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Serialize, Deserialize)]
pub(super) struct Address {
    pub lid: u16,
    pub gid: Ipv6Addr,
    /// Whether packets to it go by its GID, as on RoCE.
    pub is_global: bool,
    pub mtu: u32,
    /// How many reads it can have under way.
    pub reads: u8,
    pub queue_pair: u32,
    pub first_packet: u32,
    pub memory: u64,
    pub key: u32,
}

/// One entry of a port's table of addresses.
pub(super) struct GidEntry {
    pub index: u8,
    pub gid: Ipv6Addr,
    pub is_roce_v2: bool,
}

/// The first of those that are most likely to be routed.
pub(super) fn best_gid(entries: impl Iterator<Item = GidEntry>) -> Option<GidEntry> {
    let drawbacks = |entry: &GidEntry| {
        let is_ipv6 = entry.gid.to_ipv4_mapped().is_none();
        (
            !entry.is_roce_v2,
            entry.gid.is_unicast_link_local(),
            is_ipv6,
        )
    };
    // An unused entry has a prefix at most.
    let used = entries.filter(|entry| entry.gid.to_bits() as u64 != 0);
    used.min_by_key(drawbacks)
}

/// The index of the first P_Key that makes the port a full member of a partition. Two limited
/// members cannot talk, so with any other key a port cannot even reach itself.
pub(super) fn full_member_index(keys: impl Iterator<Item = u16>) -> Option<u16> {
    const FULL_MEMBER: u16 = 0x8000;
    // The bit alone marks an unused entry.
    (0..=u16::MAX)
        .zip(keys)
        .find_map(|(index, key)| (key > FULL_MEMBER).then_some(index))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn limited_and_unused_partition_keys_are_passed_over() {
        let index = |keys: &[u16]| full_member_index(keys.iter().copied());
        assert_eq!(index(&[0xffff, 0x8001]), Some(0));
        assert_eq!(index(&[0x7fff, 0x8000, 0, 0x8012, 0xffff]), Some(3));
        assert_eq!(index(&[0x7fff, 0x8000, 0]), None);
    }

    #[test]
    fn roce_v2_over_ipv4_is_best_and_an_empty_entry_is_no_address() {
        let table = [
            ("fe80::", true),
            ("fe80::1", false),
            ("fe80::1", true),
            ("fd00::1", true),
            ("::ffff:10.0.0.1", false),
            ("::ffff:10.0.0.1", true),
        ];
        let best_of_first = |count| {
            let entries = (0..count)
                .zip(table)
                .map(|(index, (gid, is_roce_v2))| GidEntry {
                    index,
                    gid: gid.parse().unwrap(),
                    is_roce_v2,
                });
            best_gid(entries).map(|entry| entry.index)
        };
        let expected = [None, Some(1), Some(2), Some(3), Some(3), Some(5)];
        assert_eq!([1, 2, 3, 4, 5, 6].map(best_of_first), expected);
    }
}
