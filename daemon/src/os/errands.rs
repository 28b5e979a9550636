//! Questions that may never be answered, asked in the background, one of each at a time.

use std::{
    collections::HashMap,
    sync::{Arc, Condvar, Mutex, PoisonError},
    thread,
    time::{Duration, Instant},
};

/// By key.
pub(crate) struct Errands<T>(Mutex<HashMap<String, Arc<Errand<T>>>>);

pub(crate) struct Errand<T> {
    progress: Mutex<Progress<T>>,
    ended: Condvar,
}

struct Progress<T> {
    /// When the latest attempt began.
    began: Option<Instant>,
    is_out: bool,
    last_answer: Option<T>,
}

impl<T> Default for Errands<T> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<T: Clone + Send + 'static> Errands<T> {
    /// Begins `work`, unless that of this key is still out, or began within `interval`.
    pub(crate) fn send(
        &self,
        key: &str,
        interval: Duration,
        work: impl FnOnce() -> T + Send + 'static,
    ) -> Arc<Errand<T>> {
        let mut errands = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let errand = errands.entry(key.to_owned()).or_insert_with(|| {
            let progress = Progress {
                began: None,
                is_out: false,
                last_answer: None,
            };
            Arc::new(Errand {
                progress: Mutex::new(progress),
                ended: Condvar::new(),
            })
        });
        let mut progress = errand
            .progress
            .lock()
            .unwrap_or_else(PoisonError::into_inner);
        if !progress.is_out
            && progress
                .began
                .is_none_or(|began| began.elapsed() >= interval)
        {
            (progress.began, progress.is_out) = (Some(Instant::now()), true);
            let errand = Arc::clone(errand);
            thread::spawn(move || {
                let answer = work();
                let mut progress = errand
                    .progress
                    .lock()
                    .unwrap_or_else(PoisonError::into_inner);
                (progress.last_answer, progress.is_out) = (Some(answer), false);
                errand.ended.notify_all();
            });
        }
        Arc::clone(errand)
    }
}

impl<T: Clone> Errand<T> {
    /// Waits until it has ended, or has been out for `patience`. Gives the last answer, and for how
    /// long the next one has been awaited.
    pub(crate) fn wait(&self, patience: Duration) -> (Option<T>, Duration) {
        let out_for = |progress: &Progress<T>| {
            let began = progress.began.filter(|_| progress.is_out);
            began.map_or(Duration::ZERO, |began| began.elapsed())
        };
        let progress = self.progress.lock().unwrap_or_else(PoisonError::into_inner);
        let left = patience.saturating_sub(out_for(&progress));
        let (progress, _) = (self
            .ended
            .wait_timeout_while(progress, left, |now| now.is_out))
        .unwrap_or_else(PoisonError::into_inner);
        (progress.last_answer.clone(), out_for(&progress))
    }
}
