//! What gpunode does about a kernel record.

words! {
    /// In rising order of weight.
    pub enum Response {
        Ignore = "ignore",
        Log = "log",
        Warn = "warn",
        Test = "test",
        Reset = "reset",
        Reboot = "reboot",
        Drain = "drain",
    }
}

impl Response {
    pub fn drains(self) -> bool {
        self >= Self::Reset
    }

    /// What it does to the node.
    pub fn effect(self) -> &'static str {
        match self {
            Self::Ignore => "nothing",
            Self::Log => "records it; the node stays in service",
            Self::Warn => "warns; the node stays in service",
            Self::Test => "warns and tests the GPU; the node stays in service unless that fails",
            Self::Reset | Self::Reboot | Self::Drain => "drains the node",
        }
    }
}
