//! The story that `gpunode-sim` tells: healthy, a fault, drained, repaired, healthy.

use anyhow::{Context, Result, ensure};
use gpunode_core::report::{Report, Verdict};
use gpunode_sim::{
    node::NODE_VARIABLE,
    stage::{Daemon, Stage, eventually},
};
use gpunoded::{Stop, outputs::bus::Client, platform::Platform};
use rustix::process::Signal;

const GPUS: usize = 8;
const FAULTY_GPU: usize = 2;

struct Demo {
    stage: Stage,
    stop: Stop,
}

pub(crate) fn run(keep_running: bool) -> Result<()> {
    let demo = Demo {
        stage: Stage::new(&std::env::current_exe()?, GPUS)?,
        stop: Stop::default(),
    };
    demo.stop.request_on_signals()?;
    println!(
        "SIMULATED NODE: the real gpunoded and gpunodectl on {GPUS} simulated GPUs. No real GPU is touched."
    );

    println!("\n1. The node boots, and the daemon tests every GPU.");
    let daemon = demo.start_daemon()?;
    demo.show_once(Verdict::Healthy, |_| true)?;

    println!("\n2. GPU {FAULTY_GPU} falls off the bus, and gpunode drains the node.");
    demo.stage
        .node
        .log_xid(FAULTY_GPU, 79, "GPU has fallen off the bus.")?;
    demo.stage.node.drop_off_bus(FAULTY_GPU)?;
    demo.show_once(Verdict::Drained, |report| {
        report.gpus.iter().any(|gpu| !gpu.present)
    })?;

    println!(
        "\n3. An admin reboots. The card is back, and the node returns by itself once it passes its retest."
    );
    daemon.end(Signal::TERM)?;
    demo.stage.node.reboot()?;
    let _daemon = demo.start_daemon()?;
    demo.show_once(Verdict::Healthy, |_| true)?;

    println!("\n4. The history has all of it.");
    demo.show(&["events", "--gpu", &FAULTY_GPU.to_string()], 0)?;
    if keep_running {
        demo.keep_running()?;
    }
    Ok(())
}

impl Demo {
    fn start_daemon(&self) -> Result<Daemon> {
        Ok(self.stage.spawn(self.stage.command("daemon"))?)
    }

    /// Shows `status` once the node has this verdict and its report satisfies `also`.
    fn show_once(&self, verdict: Verdict, also: impl Fn(&Report) -> bool) -> Result<()> {
        let arrived = || {
            let report = Client::connect(&self.stage.node, &self.stage.paths)
                .and_then(|client| client.status());
            self.stop.requested()
                || report.is_ok_and(|report| report.verdict == verdict && also(&report))
        };
        eventually(|| arrived().then_some(())).with_context(|| {
            format!(
                "the node never became {verdict}:\n{}",
                self.stage.daemon_log()
            )
        })?;
        ensure!(!self.stop.requested(), "interrupted");
        self.show(&["status"], i32::from(verdict == Verdict::Drained))
    }

    fn show(&self, arguments: &[&str], exit: i32) -> Result<()> {
        println!("\n$ gpunodectl {}", arguments.join(" "));
        let status = self.stage.command("ctl").args(arguments).status()?;
        ensure!(
            status.code() == Some(exit),
            "gpunodectl ended with {status}"
        );
        Ok(())
    }

    fn keep_running(&self) -> Result<()> {
        let (root, program) = (self.stage.node.root(), std::env::current_exe()?);
        println!("\nThe simulated node keeps running until Ctrl-C. In another terminal:\n");
        println!(
            "    alias gpunodectl='{NODE_VARIABLE}={} {} ctl'",
            root.display(),
            program.display()
        );
        println!(
            "    gpunodectl drill 79\n    gpunodectl status\n    gpunodectl drill --clear\n    gpunodectl diag"
        );
        while eventually(|| self.stop.requested().then_some(())).is_none() {}
        Ok(())
    }
}
