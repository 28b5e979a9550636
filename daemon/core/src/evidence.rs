//! The entries of a result's evidence that gpunode reads back.

words! {
    pub enum Evidence {
        Sweep = "sweep",
        Sms = "sms",
        Shmoo = "shmoo",
        Routes = "routes",
        Reproducer = "reproducer",
    }
}
