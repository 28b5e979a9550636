//! Child processes that are stuck in the kernel.

use std::{
    collections::HashMap,
    process::Child,
    sync::{Mutex, MutexGuard, PoisonError},
};

/// Workers that survived SIGKILL, by lane.
#[derive(Default)]
pub(crate) struct Unkillable(Mutex<HashMap<String, Child>>);

impl Unkillable {
    /// Those that are still there.
    pub(crate) fn remaining(&self) -> MutexGuard<'_, HashMap<String, Child>> {
        let mut workers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        workers.retain(|_, child| matches!(child.try_wait(), Ok(None)));
        workers
    }
}
