//! What runs next, and the run under way.

mod diag;
mod lanes;
mod overdue;
mod planner;
mod queue;
mod run;

pub(crate) use diag::{changes_clocks, check_request, named_gpus};
pub use lanes::Lane;
pub(crate) use lanes::Lanes;
pub(crate) use overdue::overdue_entry;
pub(crate) use planner::{HeldBack, Outlook, need_of};
pub(crate) use run::{Order, Origin, Run};
