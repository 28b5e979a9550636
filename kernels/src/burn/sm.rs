//! `sm`: every SM runs the dense chains of every family, and the SMs vote.

use std::collections::{BTreeMap, BTreeSet};

use gpunode_core::burn::{FamilyCoverage, Mismatch, SmMap};

use super::{
    chains::{self, Family, WARP},
    device::{Chains, Device, Kernel, Program, Region, Result, Upset},
    pattern::derive,
    trial::{Allocation, Trial, read_words},
    vote::{self, Question},
};

/// Warp results of each instruction on each SM in one round. A defect that strikes once in 2¹⁶
/// executions slips through with a chance of e⁻³².
const EFFORT: u64 = 1 << 21;
/// The same for the one warp that the host follows.
const SHORT_EFFORT: u64 = 1 << 10;
/// An SM that took no block in this many launches does not run.
const LAUNCHES_TO_REACH_ALL: usize = 8;
/// Enough to lie in every slice of the L2 cache, and little enough to stay there.
const TABLE_BYTES: u64 = 2 << 20;
const SCRATCH_BYTES: u64 = 128 << 10;
/// Where a kernel has barriers, they take this much of its shared memory.
const BARRIER_BYTES: u32 = 1024;

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let facts = trial.device.facts();
    let mut rounds = Rounds::new(trial, facts.shared_bytes)?;
    let ended = (|| {
        while rounds.finished == 0 || !trial.time_is_up() {
            rounds.next_family(trial, LAUNCHES_TO_REACH_ALL)?;
        }
        Ok(())
    })();
    let (seen, coverage) = (rounds.seen(), rounds.coverage());
    let results: u64 = coverage.iter().map(|family| family.results).sum();
    let instructions: usize = coverage.iter().map(|family| family.instructions).sum();
    trial.measured.work = results as f64;
    trial.metric("sms_seen", seen.len() as f64);
    trial.metric("results_verified", results as f64);
    trial.metric("signatures_verified", rounds.signatures as f64);
    trial.measured.coverage = format!(
        "all {} SMs agree on {:.1} billion warp results of {instructions} instructions in {} families",
        seen.len(),
        results as f64 / 1e9,
        coverage.len()
    );
    for family in coverage.iter().filter(|family| family.sms < seen.len()) {
        let note = format!("the {} family reached {} SMs", family.family, family.sms);
        trial.measured.notes.push(note);
    }
    trial.measured.families = coverage;
    let ran = seen.len();
    trial.measured.sms = Some(SmMap {
        seen: Vec::from_iter(seen),
        faulty: Vec::new(),
    });
    if ended.is_ok() && (1..facts.sms as usize).contains(&ran) {
        return Err(Mismatch::new(format!("only {ran} of {} SMs ran", facts.sms)).into());
    }
    ended
}

/// Takes the families in turn, with a fresh seed for each round of them.
pub(super) struct Rounds<'a> {
    launcher: Launcher<'a>,
    /// Each family, with how many blocks of it each SM has got right.
    families: Vec<(&'static Family, BTreeMap<u32, u64>)>,
    next: usize,
    pub finished: u64,
    signatures: usize,
}

impl<'a> Rounds<'a> {
    pub(super) fn new(trial: &Trial<'a>, shared_bytes: u32) -> Result<Self> {
        let families = Family::all_on(trial.device.facts());
        Ok(Self {
            launcher: Launcher::new(trial.device, shared_bytes)?,
            families: Vec::from_iter(families.map(|family| (family, BTreeMap::new()))),
            next: 0,
            finished: 0,
            signatures: 0,
        })
    }

    /// Loads every kernel now, rather than when its turn comes.
    pub(super) fn load_all(&self, trial: &mut Trial<'_>) -> Result<()> {
        let device = self.launcher.device;
        for (family, _) in &self.families {
            trial.try_family(family.name, || device.load(Program::Chains(family.name)))?;
            trial.pulse()?;
        }
        Ok(())
    }

    /// Runs one family, up to `most_launches` times until it has reached every SM.
    pub(super) fn next_family(
        &mut self,
        trial: &mut Trial<'_>,
        most_launches: usize,
    ) -> Result<()> {
        let facts = self.launcher.device.facts();
        if self.next == 0 {
            self.launcher.reseed(derive(trial.seed, self.finished))?;
        }
        let (family, right) = &mut self.families[self.next];
        for _ in 0..most_launches {
            let examine = || {
                self.launcher
                    .examine(family, Some(SHORT_EFFORT), EFFORT, Upset::default())
            };
            let Some(sms) = trial.try_family(family.name, examine)? else {
                right.clear();
                break;
            };
            self.signatures += sms.len() * family.instructions(facts).count();
            for sm in sms {
                *right.entry(sm).or_default() += 1;
            }
            if right.len() >= facts.sms as usize {
                break;
            }
        }
        self.next = (self.next + 1) % self.families.len();
        self.finished += u64::from(self.next == 0);
        trial.pulse()
    }

    fn seen(&self) -> BTreeSet<u32> {
        let sms = self.families.iter().flat_map(|(_, right)| right.keys());
        sms.copied().collect()
    }

    pub(super) fn coverage(&self) -> Vec<FamilyCoverage> {
        let facts = self.launcher.device.facts();
        let describe = |(family, right): &(&Family, BTreeMap<u32, u64>)| {
            let results = Vec::from_iter(family.instructions(facts).map(|instruction| {
                let steps = family.steps(instruction, EFFORT as u32);
                u64::from(steps) * u64::from(family.results_per_step(instruction))
            }));
            Some(FamilyCoverage {
                family: family.name.into(),
                instructions: results.len(),
                sms: right.len(),
                results: results.iter().sum::<u64>() * right.values().sum::<u64>(),
                fewest_results: results.iter().min()? * right.values().min()?,
            })
        };
        self.families.iter().filter_map(describe).collect()
    }
}

/// The memory that the kernels work in.
pub(super) struct Launcher<'a> {
    device: &'a dyn Device,
    _memory: Allocation<'a>,
    records: Region,
    job: Chains,
}

impl<'a> Launcher<'a> {
    pub(super) fn new(device: &'a dyn Device, shared_bytes: u32) -> Result<Self> {
        let facts = device.facts();
        let (blocks, small_share) = (u64::from(facts.sms), facts.memory_bytes / 128);
        let (table_bytes, scratch_bytes) =
            (TABLE_BYTES.min(small_share), SCRATCH_BYTES.min(small_share));
        let longest = Family::all_on(facts).map(|family| record_bytes(device, family));
        let sizes = [
            table_bytes + blocks * scratch_bytes,
            2 * longest.max().unwrap_or(0),
        ];
        let bytes = sizes.map(|bytes| bytes.next_multiple_of(Region::ALIGNMENT));
        let memory = Allocation::new(device, bytes.iter().sum())?;
        let mut rest = memory.region;
        let [table, records] = sizes.map(|bytes| rest.take(bytes));
        Ok(Self {
            device,
            _memory: memory,
            records,
            job: Chains {
                shared_bytes: shared_bytes.into(),
                table: table.address,
                table_bytes,
                scratch_bytes,
                ..Chains::default()
            },
        })
    }

    pub(super) fn reseed(&mut self, seed: u64) -> Result<()> {
        self.job.seed = seed;
        let words = 0..self.job.table_bytes as u32 / 4;
        let table = Vec::from_iter(words.map(|index| chains::table_word(seed as u32, index)));
        self.device
            .write(self.job.table, bytemuck::cast_slice(&table))
    }

    /// Runs one warp for `short_effort`, which the host follows, and then a block of `effort` on
    /// every SM. Gives the SM of each of those blocks.
    pub(super) fn examine(
        &self,
        family: &'static Family,
        short_effort: Option<u64>,
        effort: u64,
        upset: Upset,
    ) -> Result<Vec<u32>> {
        let (device, bytes) = (self.device, record_bytes(self.device, family));
        let records = self.records.slice(0, 2 * bytes);
        let barrier_bytes = BARRIER_BYTES * u32::from(family.support.has_barriers());
        let long = Chains {
            records: records.address + bytes,
            shared_bytes: self.job.shared_bytes - u64::from(barrier_bytes),
            effort,
            upset,
            ..self.job
        };
        let instructions = || family.instructions(device.facts());
        let host_can_follow = instructions().any(|one| one.has_reference());
        let short = short_effort
            .filter(|_| host_can_follow)
            .map(|effort| Chains {
                records: records.address,
                effort,
                ..long
            });
        device.fill(records, 0)?;
        if let Some(short) = short {
            device.launch(Kernel::Chains(family, WARP, short))?;
        }
        device.launch(Kernel::Chains(family, family.threads, long))?;

        let questions = |followed: Option<Chains>| {
            Vec::from_iter(instructions().map(|instruction| Question {
                name: &instruction.name,
                known: followed.and_then(|job| chains::signature(family, instruction, &job)),
            }))
        };
        let short_questions = short.map(|short| questions(Some(short)));
        let words = read_words(device, records)?;
        let (short_records, long_records) = words.split_at(words.len() / 2);
        // The long run tells a bad SM from a bad kernel more surely, so it speaks first.
        let sms = vote::count(family.name, &questions(None), long_records)?;
        if let Some(questions) = short_questions {
            vote::count(family.name, &questions, short_records)?;
        }
        Ok(sms)
    }
}

/// Of one launch.
fn record_bytes(device: &dyn Device, family: &Family) -> u64 {
    let facts = device.facts();
    u64::from(facts.sms) * family.record_bytes(facts)
}
