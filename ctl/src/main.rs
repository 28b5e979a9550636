use std::{env, path::Path, process::ExitCode, sync::Arc};

use gpunoded::platform::Machine;

/// The packages ship the daemon as a link to this program, which holds nearly all of its code anyway.
fn main() -> ExitCode {
    let program = env::args_os().next().unwrap_or_default();
    if Path::new(&program).ends_with("gpunoded") {
        gpunoded::main(Arc::new(Machine), env::args_os())
    } else {
        gpunodectl::main(Arc::new(Machine), env::args_os())
    }
}
