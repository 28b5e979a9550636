//! The words in which a node's standing is told.

words! {
    #[derive(Default)]
    pub enum Verdict {
        Healthy = "healthy",
        Degraded = "degraded",
        Drained = "drained",
        #[default]
        Unknown = "unknown",
    }
}

words! {
    pub enum DrainedBy {
        Fault = "fault",
        Operator = "operator",
        Pause = "pause",
        /// A test or a clean look is awaited, which comes without anyone's help.
        Test = "test",
    }
}

/// The reason of the drain with which every boot begins.
pub(crate) const BOOT_TEST_PENDING: &str = "boot test pending";
