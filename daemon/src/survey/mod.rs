//! Gathers what the passive checks judge.

use gpunode_core::checks::{Survey, SurveyRequest};

use crate::{Context, Stop, platform::Machine, worker::Entry};

pub(crate) const TASKS: &[Entry] = &[];

/// The parts of a node that are not plain files.
pub trait Node {}

impl Node for Machine {}

/// Looks at the node once. It blocks, but never for longer than its workers' deadlines.
pub fn take(_context: &Context, _request: &SurveyRequest, _stop: &Stop) -> Survey {
    Survey::default()
}
