//! The device under the burn-in tests: a CPU implementation with plantable faults.

use crate::node::SimNode;

impl gpunoded::job::Devices for SimNode {}
