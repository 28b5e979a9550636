//! What the publisher hands to the readers of the report.

use std::sync::Arc;

use gpunode_core::report::Report;

use crate::Context;

/// A report, with the config that was in force. One goes out on each change, and every 15 s.
#[derive(Clone)]
pub(crate) struct Publication {
    pub context: Context,
    pub report: Arc<Report>,
}
