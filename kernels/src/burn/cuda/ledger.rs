//! The device memory that each thread has allocated.
//!
//! Under CUDA an address may as well be the host's, which a copy or a kernel would then overwrite.
//! So only those in the ledger reach the driver. A device stays in the thread that opened it, and
//! so nothing is freed between a check and its call.

use std::{cell::RefCell, collections::BTreeMap};

use gpunode_core::burn::Halt;

use crate::burn::device::{Region, Result};

thread_local! {
    /// The size and the device's ordinal, by address.
    static ALLOCATIONS: RefCell<BTreeMap<u64, (u64, usize)>> = RefCell::default();
}

pub(super) fn enter(region: Region, device: usize) {
    ALLOCATIONS.with_borrow_mut(|all| all.insert(region.address, (region.bytes, device)));
}

/// Whether `region` was one whole allocation on `device`.
pub(super) fn remove(region: Region, device: usize) -> bool {
    ALLOCATIONS.with_borrow_mut(|all| {
        all.get(&region.address) == Some(&(region.bytes, device))
            && all.remove(&region.address).is_some()
    })
}

/// The device with an allocation that holds all of `region`.
pub(super) fn owner(region: Region) -> Result<usize> {
    let found = ALLOCATIONS.with_borrow(|all| {
        let (start, &(bytes, device)) = all.range(..=region.address).next_back()?;
        (region.bytes <= bytes.checked_sub(region.address - start)?).then_some(device)
    });
    found.ok_or_else(|| stray(region))
}

pub(super) fn check(regions: impl IntoIterator<Item = Region>, device: usize) -> Result<()> {
    let mut regions = regions.into_iter();
    let strays = regions.find(|&region| owner(region) != Ok(device));
    strays.map_or(Ok(()), |region| Err(stray(region)))
}

fn stray(Region { address, bytes }: Region) -> Halt {
    Halt::Broken(format!(
        "{bytes} bytes at {address:#x} are not this GPU's memory"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_lies_within_one_live_allocation_of_the_device_passes() {
        let region = |address, bytes| Region { address, bytes };
        let passes = |address, bytes| check([region(address, bytes)], 0).is_ok();
        enter(region(1000, 100), 0);
        enter(region(1100, 100), 0);
        enter(region(2000, 100), 1);
        assert!(passes(1000, 100) && passes(1199, 1));
        for (address, bytes) in [(999, 2), (1099, 2), (1201, 0), (1001, u64::MAX), (2000, 1)] {
            assert!(!passes(address, bytes), "{bytes} at {address}");
        }
        assert_eq!(owner(region(2050, 50)), Ok(1));

        assert!(!remove(region(1000, 50), 0) && !remove(region(1000, 100), 1));
        assert!(remove(region(1000, 100), 0) && !remove(region(1000, 100), 0));
        assert!(!passes(1000, 1));
    }
}
