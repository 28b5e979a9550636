//! What the rules for one GPU are given.

use std::time::Duration;

use super::{Settings, survey::GpuSurvey};
use crate::{finding::Subject, pci::PciAddress};

/// One GPU that answered, with what its rules need to know of the node.
pub(super) struct AnsweringGpu<'a> {
    pub gpu: &'a GpuSurvey,
    pub pci: PciAddress,
    pub subject: Subject,
    pub settings: &'a Settings,
    pub uptime: Duration,
    pub slot_width: Option<u32>,
    pub switched: bool,
    /// The most active NVLinks on any GPU of the node.
    pub most_nvlinks: u32,
    pub in_container: bool,
}
