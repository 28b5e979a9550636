//! Host memory that a GPU can reach.

#![allow(unsafe_code)]

use std::{
    alloc::Layout,
    ops::{Deref, DerefMut},
};

use cudarc::driver::{result, sys};
use gpunode_core::burn::Halt;

use super::context::Context;
use crate::burn::device::Result;

pub(super) struct HostWords {
    start: *mut u64,
    words: usize,
    context: Context,
}

impl HostWords {
    pub(super) fn new(context: &Context, words: usize) -> Result<Self> {
        // Even an empty slice needs an address.
        let bytes = Layout::array::<u64>(words.max(1))
            .map_err(|error| Halt::Broken(error.to_string()))?
            .size();
        // SAFETY: the block has room for the words, and is zeroed before anything reads it.
        context.call(|| unsafe {
            let start = result::malloc_host(bytes, sys::CU_MEMHOSTALLOC_DEVICEMAP)?.cast::<u64>();
            start.write_bytes(0, words);
            Ok(Self {
                start,
                words,
                context: context.clone(),
            })
        })
    }

    pub(super) fn device_address(&self) -> Result<u64> {
        let mut address = 0;
        // SAFETY: the block was allocated as mapped.
        self.context.call(|| unsafe {
            sys::cuMemHostGetDevicePointer_v2(&raw mut address, self.start.cast(), 0).result()
        })?;
        Ok(address)
    }
}

impl Deref for HostWords {
    type Target = [u64];

    fn deref(&self) -> &[u64] {
        // SAFETY: the block is initialised, and lives until this is dropped.
        unsafe { std::slice::from_raw_parts(self.start, self.words) }
    }
}

impl DerefMut for HostWords {
    fn deref_mut(&mut self) -> &mut [u64] {
        // SAFETY: as in `deref`, and this is its only owner.
        unsafe { std::slice::from_raw_parts_mut(self.start, self.words) }
    }
}

impl Drop for HostWords {
    fn drop(&mut self) {
        // SAFETY: the block came from `malloc_host`, and is freed once.
        let _ = self
            .context
            .call(|| unsafe { result::free_host(self.start.cast()) });
    }
}
