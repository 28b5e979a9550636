//! Prints figures, and asserts nothing about them. `tests/rig/benchmark` runs it.

use std::{
    process::{Command, Stdio},
    thread,
    time::{Duration, Instant},
};

use rustix::process::Signal;

use crate::{host::output_of, load::wait_until, slurm_cluster::Cluster};

const GPUS: usize = 8;
const PROLOGS: usize = 2000;
const JOBS: usize = 200;
const FAULTS: usize = 20;

fn summary(mut times: Vec<Duration>) -> String {
    times.sort();
    let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
    let (median, p99, count) = (percentile(50), percentile(99), times.len());
    format!("median {median:.2?}, p99 {p99:.2?} of {count}")
}

/// From spawn to exit, with the variables of a Slurm job.
fn time(program: &str, job: usize) -> Duration {
    let mut command = Command::new(program);
    command.env_clear().stdout(Stdio::null()).envs([
        ("SLURM_JOB_ID", job.to_string()),
        ("SLURM_JOB_GPUS", (job % GPUS).to_string()),
        ("SLURMD_NODENAME", "gn017".into()),
    ]);
    let begun = Instant::now();
    assert!(command.status().unwrap().success());
    begun.elapsed()
}

fn time_prologs(cluster: &Cluster) {
    let (mut prologs, mut floor) = (Vec::new(), Vec::new());
    for job in 0..PROLOGS {
        prologs.push(time("/usr/lib/gpunode/gpunode-hook-slurm-prolog", job));
        // The epilog would start a poll, which would then be timed too.
        let claim = format!("claims/slurm-{job}");
        std::fs::remove_file(cluster.paths.runtime_dir.join(claim)).unwrap();
        floor.push(time("/bin/true", job));
    }
    println!("figure: prolog, whole process: {}", summary(prologs));
    println!("figure: /bin/true, for scale: {}", summary(floor));
}

/// From the kernel's record until `scontrol` shows the drain.
fn time_faults(cluster: &Cluster) {
    let mut times = Vec::new();
    for round in 0..FAULTS {
        thread::sleep(Duration::from_millis(400 + fastrand::u64(..100)));
        let begun = Instant::now();
        let gpu = round % GPUS;
        cluster.node.log_xid(gpu, 79, "fallen off the bus").unwrap();
        wait_until("the drain", || cluster.is_drained());
        times.push(begun.elapsed());
        cluster.clear_fault();
        wait_until("the undrain", || !cluster.is_drained());
    }
    let version = output_of("slurmd -V");
    println!("figure: fault to drained in {version}: {}", summary(times));
}

#[test]
#[ignore = "needs tests/rig/benchmark"]
fn prolog_and_drain() {
    let cluster = Cluster::new(GPUS, "");
    cluster.configure("faults.repeat-limit = 1000");
    cluster.start_controller();
    let _daemon = cluster.start();
    cluster.start_slurmd();
    time_prologs(&cluster);
    time_faults(&cluster);
}

#[test]
#[ignore = "needs tests/rig/benchmark"]
fn throughput_of_short_jobs() {
    let (cluster, mut daemon) = Cluster::started(GPUS);
    let mut seconds = [Vec::new(), Vec::new()];
    for is_on in [false, true, true, false, false, true] {
        // With an empty state, every GPU is due for its test.
        daemon.end(Signal::TERM).unwrap();
        std::fs::remove_dir_all(&cluster.paths.state_dir).unwrap();
        cluster.configure(&format!("jobs.after-job.enabled = {is_on}\ntests.slow-warn-percent = 99\ntests.slow-fail-percent = 99"));
        daemon = cluster.start();
        let begun = Instant::now();
        cluster.submit(
            &format!("--wait --gres=gpu:1 --array=1-{JOBS}"),
            "sleep 1; date +%s.%N >>ends",
        );
        let waited = begun.elapsed().as_secs_f64();
        // sbatch notices the end only after many seconds.
        let late: f64 = output_of("awk -v now=$(date +%s.%N) 'END { print now - $1 }' ends")
            .parse()
            .unwrap();
        seconds[usize::from(is_on)].push(waited - late);
    }
    let [off, on] = seconds;
    let loss = 100.0 * (1.0 - off.iter().sum::<f64>() / on.iter().sum::<f64>());
    println!(
        "figure: {JOBS} jobs of 1 s take {off:.1?} s, and with tests after jobs {on:.1?} s: {loss:.1}% lost"
    );
}
