//! Asks a source that may never answer.

use std::{
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use gpunode_core::time::Period;

use crate::{Context, Stop, os::command::wait_until};

pub(super) const USUAL: Duration = Duration::from_secs(30);
/// For a source that was told to stop, to end its processes and hand over what it has.
const GRACE: Duration = Duration::from_secs(6);

pub(super) struct Asker<'a> {
    context: &'a Context,
    /// Takes the place of every source's own limit.
    limit: Option<Duration>,
    stop: &'a Stop,
}

pub(super) struct Question<T> {
    thread: JoinHandle<Result<T, String>>,
    stop: Stop,
    asked: Instant,
    limit: Duration,
}

impl<'a> Asker<'a> {
    pub(super) fn new(context: &'a Context, limit: Option<Duration>, stop: &'a Stop) -> Self {
        Self {
            context,
            limit,
            stop,
        }
    }

    pub(super) fn ask<T: Send + 'static>(
        &self,
        limit: Duration,
        source: impl FnOnce(&Context, &Stop) -> Result<T, String> + Send + 'static,
    ) -> Question<T> {
        let (context, stop) = (self.context.clone(), self.stop.child());
        Question {
            stop: stop.clone(),
            thread: thread::spawn(move || source(&context, &stop)),
            asked: Instant::now(),
            limit: self.limit.unwrap_or(limit),
        }
    }
}

impl<T> Question<T> {
    pub(super) fn answer(self) -> Result<T, String> {
        match self.so_far() {
            (Some(answer), None) => Ok(answer),
            (_, trouble) => Err(trouble.unwrap_or_default()),
        }
    }

    /// What the source gave, and why that is not all. A thread that is stuck is left behind.
    pub(super) fn so_far(self) -> (Option<T>, Option<String>) {
        let left = self.limit.saturating_sub(self.asked.elapsed());
        let ended = || self.thread.is_finished();
        let cut_short = match wait_until(left, || ended() || self.stop.requested()) {
            false => Some(format!(
                "stopped at its time limit of {}",
                Period(self.limit)
            )),
            true => self.stop.requested().then(|| "interrupted".to_owned()),
        };
        self.stop.request();
        if !wait_until(GRACE, ended) {
            return (None, cut_short);
        }
        match self.thread.join() {
            Ok(Ok(answer)) => (Some(answer), cut_short),
            Ok(Err(cause)) => (None, cut_short.or(Some(cause))),
            Err(_) => (None, Some("gpunode failed while collecting it".into())),
        }
    }
}
