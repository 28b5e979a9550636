//! What runs next, and the run under way.

mod diag;
mod overdue;
mod planner;
mod queue;
mod run;

pub(crate) use diag::{changes_clocks, check_request, named_gpus};
pub(crate) use overdue::overdue_entry;
pub(crate) use planner::{HeldBack, Outlook};
pub(crate) use queue::RunQueue;
pub(crate) use run::{Order, Origin, Run};
