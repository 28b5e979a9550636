//! Measures the daemon against its targets, on a simulated 8-GPU node:
//!
//!     cargo build --release --workspace --bins --examples && target/release/examples/monitor-bench

use std::{
    fs::{self, File},
    io::{BufWriter, Write},
    os::unix::net::{UnixDatagram, UnixStream},
    path::PathBuf,
    process::{Command, Stdio},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, ensure};
use gpunode_core::report::{Report, Verdict};
use gpunode_sim::{
    node::SimNode,
    stage::{Daemon, Stage, eventually},
};
use gpunoded::{outputs::bus::Client, platform::Platform};
use rustix::process::Signal;

const GPUS: usize = 8;
const FLOOD_LINES: u32 = 800_000;
const KILLS: usize = 500;
const CLIENTS: usize = 100;

type Measure = fn(&Stage) -> Result<String>;

fn main() -> Result<()> {
    let wanted: Vec<String> = std::env::args().skip(1).collect();
    let rows: [(&str, Measure); 6] = [
        ("latency", record_to_verdict),
        ("status", status_time),
        ("flood", flood),
        ("scan", scan),
        ("kills", kills),
        ("clients", crowd),
    ];
    for (name, measure) in rows
        .iter()
        .filter(|(name, _)| wanted.is_empty() || wanted.iter().any(|row| row == name))
    {
        let stage = Stage::new(&program("gpunode-sim")?, GPUS)?;
        // No scheduled job runs: the node is taken to be in use.
        stage.node.start_process("slurmd", &[])?;
        stage.drop_in("bench", "faults.repeat-limit = 100000\nfaults.retest-after = '7d'\n[jobs]\nquick.enabled = false\nstandard.enabled = false\nburn-in.enabled = false")?;
        println!(
            "{name:<8} {}",
            measure(&stage).with_context(|| format!("{name}\n{}", stage.daemon_log()))?
        );
    }
    Ok(())
}

fn program(name: &str) -> Result<PathBuf> {
    Ok(std::env::current_exe()?
        .ancestors()
        .nth(2)
        .context("not in a build folder")?
        .join(name))
}

fn connect(stage: &Stage) -> Result<Client> {
    eventually(|| Client::connect(&stage.node, &stage.paths).ok()).context("no daemon")
}

fn wait_for(client: &Client, wanted: impl Fn(&Report) -> bool) -> Result<Report> {
    eventually(|| client.status().ok().filter(&wanted)).context("waited in vain")
}

fn start(stage: &Stage, command: Command) -> Result<(Daemon, Client)> {
    let (daemon, client) = (stage.spawn(command)?, connect(stage)?);
    wait_for(&client, |report| report.verdict == Verdict::Healthy)?;
    Ok((daemon, client))
}

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    format!(
        "median {:.1?}, worst {:.1?} of {}",
        times[times.len() / 2],
        times[times.len() - 1],
        times.len()
    )
}

fn memory(daemon: &Daemon, field: &str) -> Result<String> {
    let status = fs::read_to_string(format!("/proc/{}/status", daemon.pid()))?;
    let kib: f64 = status
        .lines()
        .find_map(|line| {
            line.strip_prefix(field)?
                .split_whitespace()
                .nth(1)?
                .parse()
                .ok()
        })
        .context("no such field")?;
    Ok(format!("{:.1} MiB", kib / 1024.0))
}

/// From the write to the log until the snapshot says drained.
fn record_to_verdict(stage: &Stage) -> Result<String> {
    let (_daemon, client) = start(stage, stage.command("daemon"))?;
    let mut times = Vec::new();
    for round in 0..40 {
        thread::sleep(Duration::from_millis(400 + fastrand::u64(..20)));
        let begun = Instant::now();
        stage
            .node
            .log_xid(round % GPUS, 79, "GPU has fallen off the bus.")?;
        while !fs::read_to_string(stage.paths.snapshot())?.contains(r#""verdict":"drained""#) {
            ensure!(begun.elapsed() < Duration::from_secs(10), "never drained");
            thread::sleep(Duration::from_micros(500));
        }
        times.push(begun.elapsed());
        let report = wait_for(&client, |report| !report.faults.is_empty())?;
        client.clear(&report.faults[0].id)?;
    }
    Ok(format!("kernel record to snapshot: {}", summary(times)))
}

/// The shipped client, as a whole process.
fn status_time(stage: &Stage) -> Result<String> {
    let (daemon, client) = start(stage, stage.command("daemon"))?;
    let mut status = Command::new(program("gpunodectl")?);
    status
        .arg("status")
        .arg("--config")
        .arg(stage.config_file())
        .stdout(Stdio::null());
    let mut measure = || {
        let times = (0..300).map(|_| {
            let begun = Instant::now();
            ensure!(status.status()?.success(), "status failed");
            Ok(begun.elapsed())
        });
        times.collect::<Result<_>>().map(summary)
    };
    let healthy = measure()?;
    stage.node.hang_driver()?;
    daemon.signal(Signal::HUP)?;
    eventually(|| client.schedule().ok().filter(|jobs| jobs.driver_in_use)).context("no poll")?;
    let hung = measure()?;
    ensure!(client.schedule()?.driver_in_use, "the driver did not hang");
    Ok(format!(
        "{healthy}; with the driver hung, {hung}; daemon resident {}",
        memory(&daemon, "VmRSS")?
    ))
}

fn uncontained_error(line: u32) -> String {
    format!(
        "95, pid={}, Uncontained: LTC TAG (0x2, 0x1). RST: Yes, D-RST: No",
        line % 29
    )
}

fn flood(stage: &Stage) -> Result<String> {
    let (daemon, client) = start(stage, stage.command("daemon"))?;
    let before = memory(&daemon, "VmHWM")?;
    let path = stage.node.path("/dev/kmsg");
    let first = fs::read_to_string(&path)?.lines().count() as u32 + 1;
    let line = |sequence: u32, gpu: usize, text: &str| {
        format!(
            "4,{sequence},{sequence},-;NVRM: Xid (PCI:{}): {text}",
            SimNode::pci(gpu).slot()
        )
    };
    let mut log = BufWriter::new(File::options().append(true).open(&path)?);
    let begun = Instant::now();
    for sequence in first..first + FLOOD_LINES {
        writeln!(log, "{}", line(sequence, 0, &uncontained_error(sequence)))?;
    }
    // Its fault shows that the flood before it has been read.
    writeln!(
        log,
        "{}",
        line(first + FLOOD_LINES, 1, "79, GPU has fallen off the bus.")
    )?;
    log.flush()?;

    let mut times = Vec::new();
    let report = loop {
        let asked = Instant::now();
        let report = client.status()?;
        times.push(asked.elapsed());
        if report.faults.len() >= 2 {
            break report;
        }
    };
    let (took, peak) = (begun.elapsed(), memory(&daemon, "VmHWM")?);
    ensure!(
        report.faults.len() == 2,
        "more than one incident: {:?}",
        report.faults
    );
    Ok(format!(
        "{:?} in {took:.1?}; peak memory {before} before, {peak} after; Status {}",
        report.faults[0].summary,
        summary(times)
    ))
}

/// The shipped client, as a whole process, on the flood as syslog keeps it.
fn scan(stage: &Stage) -> Result<String> {
    let path = stage.node.path("/kern.log");
    let mut log = BufWriter::new(File::create(&path)?);
    for line in 0..FLOOD_LINES {
        writeln!(
            log,
            "Mar  3 04:05:06 gn017 kernel: [ 5000.{line:06}] NVRM: Xid (PCI:0000:3b:00): {}",
            uncontained_error(line)
        )?;
    }
    log.flush()?;
    let mut times = Vec::new();
    for _ in 0..5 {
        let begun = Instant::now();
        let output = Command::new(program("gpunodectl")?)
            .arg("scan")
            .arg(&path)
            .output()?;
        times.push(begun.elapsed());
        let text = String::from_utf8(output.stdout)?;
        ensure!(
            text.contains(&format!("x{FLOOD_LINES}")),
            "not one incident: {text}"
        );
    }
    times.sort();
    Ok(format!(
        "{:.2} million lines/s: {}",
        f64::from(FLOOD_LINES) / times[times.len() / 2].as_secs_f64() / 1e6,
        summary(times)
    ))
}

/// Kills the daemon at random moments while commands and faults arrive.
fn kills(stage: &Stage) -> Result<String> {
    start(stage, stage.command("daemon"))?;
    // What the last acknowledged commands left, and the one command whose fate is open.
    let (mut drained, mut faulty) = (false, [false; GPUS]);
    let (mut acknowledged, mut open) = (0, None::<Option<usize>>);
    for _ in 0..KILLS {
        let (daemon, client) = (stage.spawn(stage.command("daemon"))?, connect(stage)?);
        let report = wait_for(&client, |report| {
            report
                .checks
                .iter()
                .any(|check| check.name == "kernel-log" && check.outcome.word() == "pass")
        })?;
        let has_fault = |report: &Report, gpu| {
            report
                .faults
                .iter()
                .any(|fault| fault.subject.pci == Some(SimNode::pci(gpu)))
        };
        match open.take() {
            Some(None) => drained = report.operator_drain.is_some(),
            Some(Some(gpu)) => faulty[gpu] = has_fault(&report, gpu),
            None => {}
        }
        ensure!(
            report.operator_drain.is_some() == drained,
            "a drain was lost or invented"
        );
        ensure!(
            report.faults.len() == faulty.iter().filter(|&&faulty| faulty).count(),
            "lost or invented: {faulty:?} {:?}",
            report.faults
        );
        ensure!(
            (0..GPUS).all(|gpu| has_fault(&report, gpu) == faulty[gpu]),
            "a fault was lost or invented"
        );

        let killer = thread::spawn(move || {
            thread::sleep(Duration::from_micros(fastrand::u64(..60_000)));
            daemon.end(Signal::KILL)
        });
        while open.is_none() {
            let gpu = fastrand::usize(..GPUS);
            let answer = if fastrand::bool() {
                open = Some(None);
                let answer = if drained {
                    client.resume()
                } else {
                    client.drain("bench")
                };
                answer.map(|_| drained = !drained)
            } else if faulty[gpu] {
                open = Some(Some(gpu));
                client
                    .clear(&format!("xid79-{}", SimNode::pci(gpu).slot()))
                    .map(|_| faulty[gpu] = false)
            } else {
                // Once it is in the log, a fault must show whether or not this daemon gets to it.
                stage.node.log_xid(gpu, 79, "GPU has fallen off the bus.")?;
                faulty[gpu] = true;
                while client.status().is_ok_and(|report| !has_fault(&report, gpu)) {}
                client.status().map(drop)
            };
            if answer.is_err() {
                break;
            }
            (open, acknowledged) = (None, acknowledged + 1);
        }
        ensure!(
            killer.join().is_ok_and(|ended| ended.is_ok()),
            "the kill failed"
        );
    }
    Ok(format!(
        "{KILLS} kills among {acknowledged} acknowledged drains, resumes, faults and clears: none lost, none invented"
    ))
}

fn crowd(stage: &Stage) -> Result<String> {
    const SPAN: Duration = Duration::from_secs(10);
    let systemd = UnixDatagram::bind(stage.node.path("/notify"))?;
    let mut command = stage.command("daemon");
    command
        .env("NOTIFY_SOCKET", stage.node.path("/notify"))
        .env("WATCHDOG_USEC", "4000000");
    let (_daemon, _) = start(stage, command)?;
    let mut deaf = UnixStream::connect(stage.paths.socket())?;
    deaf.write_all(b"\0AUTH EXTERNAL\r\nDATA\r\nBEGIN\r\n")?;
    let call = zbus::Message::method_call("/org/gpunode/Node1", "Status")
        .interface("org.gpunode.Node1")
        .build(&())?;
    thread::spawn(move || while deaf.write_all(call.data()).is_ok() {});

    let over = AtomicBool::new(false);
    let ask = || {
        let (client, mut answers) = (connect(stage)?, 0);
        while !over.load(Relaxed) {
            client.schedule()?;
            client.status()?;
            answers += 2;
        }
        anyhow::Ok(answers)
    };
    thread::scope(|scope| {
        let clients: Vec<_> = (0..CLIENTS).map(|_| scope.spawn(ask)).collect();
        let (begun, mut fed, mut longest, mut message) =
            (Instant::now(), Instant::now(), Duration::ZERO, [0; 512]);
        while begun.elapsed() < SPAN {
            if systemd
                .recv(&mut message)
                .is_ok_and(|length| message[..length].starts_with(b"WATCHDOG=1"))
            {
                longest = longest.max(std::mem::replace(&mut fed, Instant::now()).elapsed());
            }
        }
        over.store(true, Relaxed);
        let mut answers = clients
            .into_iter()
            .map(|client| client.join().ok().context("a client panicked")?)
            .collect::<Result<Vec<u32>>>()?;
        answers.sort_unstable();
        Ok(format!(
            "{CLIENTS} clients and one that never reads, for {SPAN:?}: {} to {} answers each; longest gap of a 4 s watchdog {longest:.1?}",
            answers[0],
            answers[CLIENTS - 1]
        ))
    })
}
