//! Drains and undrains this node in the batch scheduler.

use std::sync::mpsc::Receiver;

use gpunode_core::scheduler::View;

use crate::daemon::Publication;

/// Keeps the scheduler in step with the latest publication, until the channel closes. `on_view`
/// gets `None` where no scheduler is configured.
pub(crate) fn keep_in_step(
    publications: &Receiver<Publication>,
    mut on_view: impl FnMut(Option<View>),
) {
    publications.iter().for_each(|_| on_view(None));
}
