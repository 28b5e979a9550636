//! Work on threads, and what becomes of their panics.

use std::{
    panic, process,
    sync::{Mutex, PoisonError},
    thread,
};

/// A daemon that has lost a thread would go on vouching for a node that it no longer watches.
/// Ending loses nothing, since the state is stored and systemd starts another.
pub(crate) fn abort_on_any_panic() {
    let report = panic::take_hook();
    panic::set_hook(Box::new(move |info| {
        report(info);
        process::abort();
    }));
}

/// Waits for `thread`, and passes its panic on.
pub(crate) fn join<T>(thread: thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| panic::resume_unwind(panic))
}

/// Does `work` on every item at once, and gives the results in the items' order.
pub(crate) fn all_at_once<T: Send, R: Send>(
    items: impl IntoIterator<Item = T>,
    work: impl Fn(T) -> R + Sync,
) -> Vec<R> {
    thread::scope(|scope| {
        let work = &work;
        let threads: Vec<_> = items
            .into_iter()
            .map(|item| scope.spawn(move || work(item)))
            .collect();
        threads.into_iter().map(join).collect()
    })
}

/// Does `work` on every item, on at most `most` threads.
pub(crate) fn in_parallel<T: Send>(items: &mut [T], most: usize, work: impl Fn(&mut T) + Sync) {
    let threads = items.len().min(most);
    let queue = Mutex::new(items.iter_mut());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    thread::scope(|scope| {
        for _ in 0..threads {
            scope.spawn(|| std::iter::from_fn(next).for_each(&work));
        }
    });
}
