//! Times `gpunodectl trace` on a simulated node whose ledger is full of made-up jobs.
//!
//! Every job has all 8 GPUs, a test after it and a corrected error, and every tenth a program's error.

use std::{env, process::Stdio, time::Instant};

use anyhow::{Context, Result, ensure};
use gpunode_core::{
    ledger::{Card, Ending, Entry, Job, Owner, Sign, Span, Tested, Weight},
    scheduler::Kind,
};
use gpunode_sim::{
    node::SimNode,
    stage::{Stage, eventually},
};
use gpunoded::{Ledger, outputs::bus::Client};
use jiff::{SignedDuration, Timestamp};

const GPUS: usize = 8;
const JOBS: i64 = 100_000;
const ROUNDS: usize = 50;

fn entries(number: i64, now: Timestamp) -> Vec<Entry> {
    let at = |second| now - SignedDuration::from_secs((JOBS - number) * 60 - second);
    let card = |gpu: usize| Card {
        index: gpu as u32,
        pci: SimNode::pci(gpu),
        uuid: SimNode::uuid(gpu),
    };
    let job = Job {
        scheduler: Kind::Slurm,
        id: number.to_string(),
        array_task: None,
        restarts: Some(0),
        user: Some(format!("user{}", number % 50)),
        uid: Some(1000 + (number % 50) as u32),
        gpus: (0..GPUS).map(card).collect(),
        start: at(0),
        end: Some(at(50)),
        ending: Ending::Exit(0),
    };
    let test = |gpu| {
        Entry::Tested(Tested {
            gpu: SimNode::uuid(gpu),
            began: at(51),
            tests: "quick".into(),
            failure: None,
        })
    };
    let sign = Sign {
        gpu: Some(SimNode::uuid(number as usize % GPUS)),
        topic: "made up".into(),
        span: Span {
            from: at(10),
            to: at(10),
        },
        weight: if number % 10 == 0 {
            Weight::Application
        } else {
            Weight::Remark
        },
        text: "a made-up error".into(),
        count: 1,
        process: None,
        owner: Owner::default(),
    };
    (0..GPUS)
        .map(test)
        .chain([Entry::Job(job), Entry::Sign(sign)])
        .collect()
}

fn main() -> Result<()> {
    let stage = Stage::new(&env::current_exe()?.with_file_name("../gpunode-sim"), GPUS)?;
    // With no pass on record, `trace --gpu` has all the jobs to count.
    stage.drop_in("bench", "jobs.boot.enabled = false")?;
    std::fs::create_dir_all(&stage.paths.state_dir)?;
    let (file, now) = (stage.paths.state_dir.join("ledger.db"), Timestamp::now());
    let all = Vec::from_iter((0..JOBS).flat_map(|number| entries(number, now)));
    Ledger::open(&file)?.write(&all)?;
    println!("{JOBS} jobs in {} MB", file.metadata()?.len() / 1_000_000);

    let _daemon = stage.spawn(stage.command("daemon"))?;
    let has_looked = || {
        Client::connect(&stage.node, &stage.paths)
            .ok()?
            .status()
            .ok()?
            .gpus
            .first()
            .map(drop)
    };
    eventually(has_looked).context("the daemon did not start")?;
    for (what, id) in [
        ("--job", "10"),
        ("--job", "50000"),
        ("--job", "99999"),
        ("--gpu", "5"),
    ] {
        let mut times = Vec::new();
        for _ in 0..ROUNDS {
            let begun = Instant::now();
            ensure!(
                stage
                    .command("ctl")
                    .args(["trace", what, id])
                    .stdout(Stdio::null())
                    .status()?
                    .success()
            );
            times.push(begun.elapsed());
        }
        times.sort();
        println!(
            "trace {what} {id}: median {:.1?}, worst {:.1?}",
            times[ROUNDS / 2],
            times[ROUNDS - 1]
        );
    }
    Ok(())
}
