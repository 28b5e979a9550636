//! What a fault puts in doubt, and a test exercises.

words! {
    pub enum Part {
        /// The card and its driver as a whole, which every test on it exercises.
        Gpu = "gpu",
        Memory = "memory",
        /// Cooling and power delivery.
        Power = "power",
        Pcie = "pcie",
        Nvlink = "nvlink",
    }
}
