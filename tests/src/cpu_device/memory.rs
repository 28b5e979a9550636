//! The memory of all devices of a worker, in one address space as under CUDA.

use std::{cell::RefCell, collections::BTreeMap, ops::Range};

use gpunode_kernels::burn::device::{Region, Tally};

const BASE: u64 = 0x7f00_0000_0000;
const ALIGNMENT: u64 = 256;

pub(super) struct Memory {
    device_bytes: u64,
    bytes: RefCell<Vec<u8>>,
    /// The end of each allocation, by its start.
    allocations: RefCell<BTreeMap<u64, u64>>,
}

impl Memory {
    pub(super) fn new(devices: usize, device_bytes: u64) -> Self {
        Self {
            device_bytes,
            bytes: RefCell::new(vec![0xa5; devices * device_bytes as usize]),
            allocations: RefCell::default(),
        }
    }

    fn of(&self, device: usize) -> Range<u64> {
        let start = BASE + device as u64 * self.device_bytes;
        start..start + self.device_bytes
    }

    pub(super) fn free_bytes(&self, device: usize) -> u64 {
        let allocations = self.allocations.borrow();
        let used = allocations
            .range(self.of(device))
            .map(|(start, end)| (end - start).next_multiple_of(ALIGNMENT));
        self.device_bytes - used.sum::<u64>()
    }

    pub(super) fn allocate(&self, device: usize, bytes: u64) -> Option<u64> {
        let (mut allocations, own) = (self.allocations.borrow_mut(), self.of(device));
        let mut start = own.start;
        for (&taken, &end) in allocations.range(own.clone()) {
            if start + bytes <= taken {
                break;
            }
            start = end.next_multiple_of(ALIGNMENT);
        }
        (start + bytes <= own.end).then(|| {
            allocations.insert(start, start + bytes);
            start
        })
    }

    pub(super) fn free(&self, address: u64) {
        assert!(
            self.allocations.borrow_mut().remove(&address).is_some(),
            "a double free"
        );
    }

    /// Like a memory checker, it allows no access outside one allocation.
    fn locate(&self, address: u64, bytes: u64) -> Range<usize> {
        let allocations = self.allocations.borrow();
        let end = allocations
            .range(..=address)
            .next_back()
            .map_or(0, |(_, &end)| end);
        assert!(
            address + bytes <= end,
            "{bytes} bytes at {address:#x} are not allocated"
        );
        (address - BASE) as usize..(address + bytes - BASE) as usize
    }

    /// A real device refuses work whose footprint is not allocated.
    pub(super) fn check(&self, footprint: &[Region]) {
        for region in footprint {
            self.locate(region.address, region.bytes);
        }
    }

    pub(super) fn read(&self, address: u64, bytes: u64) -> Vec<u8> {
        self.bytes.borrow()[self.locate(address, bytes)].to_vec()
    }

    pub(super) fn write(&self, address: u64, bytes: &[u8]) {
        self.bytes.borrow_mut()[self.locate(address, bytes.len() as u64)].copy_from_slice(bytes);
    }

    /// The bits of `count` elements of `size` bytes each.
    pub(super) fn read_elements(&self, address: u64, count: u64, size: u64) -> Vec<u64> {
        let bits = |bytes: &[u8]| {
            bytes
                .iter()
                .rev()
                .fold(0, |bits, &byte| bits << 8 | u64::from(byte))
        };
        self.read(address, count * size)
            .chunks(size as usize)
            .map(bits)
            .collect()
    }

    pub(super) fn read_words(&self, address: u64, count: u64) -> Vec<u64> {
        bytemuck::pod_collect_to_vec(&self.read(address, 8 * count))
    }

    pub(super) fn write_words(&self, address: u64, words: &[u64]) {
        self.write(address, bytemuck::cast_slice(words));
    }

    /// Adds to the tally at `address`. `wrong` has the place and the bits of each wrong answer.
    pub(super) fn count(&self, address: u64, checked: u64, wrong: &[(u64, u64)]) {
        self.count_on(0, address, checked, wrong);
    }

    /// The same, as found by `sm`.
    pub(super) fn count_on(&self, sm: u32, address: u64, checked: u64, wrong: &[(u64, u64)]) {
        let mut tally = self.read_words(address, Tally::BYTES / 8);
        if let (0, Some(&first)) = (tally[1], wrong.first()) {
            (tally[2], tally[3]) = first;
            tally[4] = u64::from(!sm) << 32 | u64::from(sm);
        }
        tally[0] += checked;
        tally[1] += wrong.len() as u64;
        self.write_words(address, &tally);
    }

    pub(super) fn set_bit(&self, device: usize, offset: u64, bit: u32) {
        self.bytes.borrow_mut()[(self.of(device).start - BASE + offset) as usize] |= 1 << bit;
    }

    pub(super) fn alias(&self, device: usize) {
        let word = (self.of(device).end - BASE) as usize - 4096;
        self.bytes
            .borrow_mut()
            .copy_within(word..word + 8, word - 4096);
    }
}
