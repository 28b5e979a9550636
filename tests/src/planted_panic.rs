//! A bug to plant in the simulated node's daemon.

use std::{io, thread};

/// With this set, a thread that nothing waits for panics once standard input ends.
pub const VARIABLE: &str = "GPUNODE_SIM_PANIC";

pub fn arm_if_asked() {
    if std::env::var_os(VARIABLE).is_some() {
        thread::spawn(|| {
            let _ = io::copy(&mut io::stdin(), &mut io::sink());
            panic!("a planted bug");
        });
    }
}
