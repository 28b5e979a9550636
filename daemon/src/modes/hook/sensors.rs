//! The hooks that keep running. Each calls `report` to print one reading, and gives its exit status.

use std::{
    env,
    io::{self, BufRead},
    thread,
    time::Duration,
};

/// LSF takes no more than one reading in 15 s.
const ELIM_INTERVAL: Duration = Duration::from_secs(15);

/// Grid Engine asks with a line, and ends the sensor with `quit`.
pub(super) fn load_sensor(report: impl Fn() -> io::Result<()>) -> u8 {
    let requests = io::stdin().lock().split(b'\n').map_while(Result::ok);
    let mut requests = requests.take_while(|line| line.trim_ascii() != b"quit");
    requests.try_for_each(|_| report()).is_err().into()
}

/// LSF starts every elim on every host, and says which resources it expects from there.
pub(super) fn elim(report: impl Fn() -> io::Result<()>) -> u8 {
    let is_wanted = |wanted: String| {
        wanted
            .split_whitespace()
            .any(|name| name == "gpunode_drained")
    };
    if !env::var("LSF_RESOURCES").map_or(true, is_wanted) {
        let abort = env::var("ELIM_ABORT_VALUE").ok();
        return abort.and_then(|value| value.parse().ok()).unwrap_or(1);
    }
    while report().is_ok() {
        thread::sleep(ELIM_INTERVAL);
    }
    1
}
