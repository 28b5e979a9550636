//! A bug in the daemon itself.

mod rig;

use std::{io, os::unix::process::ExitStatusExt};

use gpunode_core::report::Verdict;
use gpunode_sim::{planted_panic, stage::eventually};
use gpunoded::{outputs::bus::Client, platform::Platform};
use rig::Rig;
use rustix::process::Signal;

#[test]
fn a_panic_in_any_thread_ends_the_daemon_and_the_next_one_carries_on() {
    let rig = Rig::new(1);
    let (input, trigger) = io::pipe().unwrap();
    let mut command = rig.command("daemon");
    command.env(planted_panic::VARIABLE, "1").stdin(input);
    // A core file may land there.
    command.current_dir(rig.node.root());
    let daemon = rig.spawn(command).unwrap();
    rig.wait_for_verdict(Verdict::Healthy);
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);

    drop(trigger);
    rig.wait_for_log("a planted bug");
    eventually(|| Client::connect(&rig.node, &rig.paths).err());
    let ending = daemon.end(Signal::TERM).unwrap();
    assert_eq!(ending.signal(), Some(Signal::ABORT.as_raw()));

    let _daemon = rig.start();
    rig.ctl(&["status"]).exits(1).says("fan");
}
