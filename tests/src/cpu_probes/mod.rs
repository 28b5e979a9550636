//! The device under the toolchain probes, with plantable wrong answers.

use crate::node::SimNode;

impl gpunoded::toolchain::Probes for SimNode {}
