//! The cards of a node, and what has changed.

use gpunode_core::checks::Inventory;

pub(crate) fn text(inventory: &Inventory) -> String {
    format!("{inventory:?}")
}
