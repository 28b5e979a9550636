//! Folds the progress of every GPU into one figure that never goes back.

use std::{
    collections::HashMap,
    sync::{Mutex, PoisonError},
};

use gpunode_core::{burn::Step, catalogue::Test, run::RunUpdate};

/// Roughly what a test takes besides its planned duration.
const SETUP_SECONDS: f64 = 0.5;

pub(super) struct Progress<'a> {
    steps: Vec<Step>,
    on_update: &'a (dyn Fn(RunUpdate) + Sync),
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// How far each running worker is, and in which test.
    workers: HashMap<String, (f64, Test)>,
    done: f64,
    /// The test of the worker that is furthest behind.
    doing: Option<Test>,
}

impl<'a> Progress<'a> {
    pub(super) fn new(steps: Vec<Step>, on_update: &'a (dyn Fn(RunUpdate) + Sync)) -> Self {
        Self {
            steps,
            on_update,
            state: Mutex::default(),
        }
    }

    /// Notes that `worker` is `seconds` into `test`, and reports the worker that is furthest behind.
    pub(super) fn report(&self, worker: &str, test: Test, seconds: f64) {
        // The parts of `shmoo` are tests of their own, which do not count twice.
        let Some(own) = self.steps.iter().find(|step| step.test == test) else {
            return;
        };
        let length = |step: &Step| step.duration.as_secs_f64() + SETUP_SECONDS;
        let total: f64 = self.steps.iter().map(length).sum();
        let before: f64 = self
            .steps
            .iter()
            .take_while(|step| step.test != test)
            .map(length)
            .sum();

        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let position = ((before + seconds.min(length(own))) / total, test);
        state.workers.insert(worker.to_owned(), position);
        let positions = state.workers.values().copied();
        let (done, test) = positions
            .min_by(|one, other| one.0.total_cmp(&other.0))
            .unwrap_or(position);
        state.done = state.done.max(done);
        state.doing = Some(test);
        (self.on_update)(RunUpdate::Progress {
            done: state.done,
            doing: test.to_string(),
        });
    }

    /// Whether every running worker has come as far as `test`.
    pub(super) fn has_reached(&self, test: Test) -> bool {
        let state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.doing >= Some(test)
    }

    pub(super) fn forget(&self, worker: &str) {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        state.workers.remove(worker);
    }
}
