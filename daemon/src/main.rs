use std::{process::ExitCode, sync::Arc};

use gpunoded::platform::Machine;

fn main() -> ExitCode {
    gpunoded::main(Arc::new(Machine), std::env::args_os())
}
