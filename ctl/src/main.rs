use std::{process::ExitCode, sync::Arc};

use gpunoded::platform::Machine;

fn main() -> ExitCode {
    gpunodectl::main(Arc::new(Machine), std::env::args_os())
}
