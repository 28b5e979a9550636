//! The entries of a result's evidence that gpunode reads back.

words! {
    pub enum Evidence {
        Sweep = "sweep",
        Sms = "sms",
        Shmoo = "shmoo",
        NumaNodes = "numa_nodes",
        Ports = "ports",
        Routes = "routes",
        Reproducer = "reproducer",
    }
}
