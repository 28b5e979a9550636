//! What to do about a fault, in the word that ends the scheduler's reason.

words! {
    #[derive(Default)]
    pub enum Remedy {
        /// Unlock the clocks.
        Clocks = "clocks",
        Config = "config",
        /// Make the device nodes.
        Devices = "devices",
        /// Install or mend the driver.
        Driver = "driver",
        /// Stop the display server.
        Headless = "headless",
        /// Also what stands in for a remedy of a newer release.
        #[default]
        Inspect = "inspect",
        /// Install the driver's libraries.
        Install = "install",
        /// Load the kernel module.
        Load = "load",
        Mpi = "mpi",
        Reboot = "reboot",
        Reseat = "reseat",
        Reset = "reset",
        /// Restart one of NVIDIA's services.
        Restart = "restart",
        Retest = "retest",
        /// Return the card to its vendor.
        Rma = "rma",
        Toolkit = "toolkit",
        /// Restore the state file, or set it aside.
        Unreadable = "unreadable",
        /// Let the running jobs end.
        Wait = "wait",
    }
}

impl Remedy {
    /// Whether a reboot carries it out.
    pub fn is_done_by_reboot(self) -> bool {
        matches!(self, Self::Reboot | Self::Reset)
    }
}
