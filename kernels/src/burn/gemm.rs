//! `gemm-*`: rounds of three matrix products, one exact and two that must agree bit for bit.

use fastrand::Rng;
use gpunode_core::burn::{Halt, Shape};

use super::{
    device::{
        CheckRotated, Device, Kernel, Outputs, POISON, Product, Program, Region, Result, Tally,
    },
    matrix::Operand,
    pattern::derive,
    precision::Precision,
    product::{Agreement, Exact, verify_rotated},
    trial::{Allocation, BATCH_SECONDS, Pacer, Trial, read_words, size},
};

const PRODUCTS_PER_ROUND: f64 = 3.0;
const LONGEST_ROUND_SECONDS: f64 = 2.0 * BATCH_SECONDS;
const FEWEST_SLOTS: u64 = 4;
const MOST_SLOTS: u64 = 128;
const FRESH_INPUTS_SECONDS: f64 = 60.0;

pub(super) fn run(trial: &mut Trial<'_>, precision: Precision) -> Result<()> {
    let (major, minor) = precision.least_compute_capability();
    if trial.device.facts().compute_capability < (major, minor) {
        return Err(Halt::Unsupported(format!(
            "needs compute capability {major}.{minor}"
        )));
    }
    trial.load_library()?;
    trial.device.load(Program::Product)?;
    let memory = trial.arena()?;
    let shape = calibrate(trial, precision, memory)?;
    for (name, length) in [("m", shape.m), ("n", shape.n), ("k", shape.k)] {
        trial.metric(name, length as f64);
    }

    let mut pacer = Pacer::new(1);
    let mut invariant = true;
    for generation in 0.. {
        let mut rounds = Rounds::prepare(
            trial,
            precision,
            shape,
            memory,
            derive(trial.seed, generation),
        )?;
        trial.start_work()?;
        let stale = trial.seconds() + FRESH_INPUTS_SECONDS;
        loop {
            let count = pacer.units().min(rounds.slots.len() as u64 - 1);
            invariant &= rounds.run(trial, count, &mut |_| Ok(()))? == Agreement::BitForBit;
            pacer.took(
                count,
                trial.credit(count as f64 * PRODUCTS_PER_ROUND * shape.operations())?,
            );
            if trial.time_is_up() {
                describe(trial, &rounds, invariant);
                return Ok(());
            } else if trial.seconds() > stale {
                break;
            }
        }
    }
    Ok(())
}

fn describe(trial: &mut Trial<'_>, rounds: &Rounds<'_>, invariant: bool) {
    let products = (trial.measured.work / rounds.shape.operations()).round();
    let used = (products / PRODUCTS_PER_ROUND).min(rounds.slots.len() as f64) as u64;
    let bytes = used * Slot::bytes(rounds.precision, rounds.shape);
    trial.metric("operations_verified", trial.measured.work);
    trial.metric("bytes_tested", bytes as f64);
    trial.measured.coverage = format!(
        "every element of {products} products of {} verified, across {}",
        rounds.shape,
        size(bytes)
    );
    if !invariant {
        let note = "the library's algorithm is not invariant, so full-mantissa products agree only within rounding";
        trial.measured.notes.push(note.into());
    }
}

/// From large to small. The check reads and poisons C whatever K is, so K is as long as it takes
/// to keep that cheap.
fn shapes(precision: Precision) -> impl Iterator<Item = Shape> {
    let (side, k) = match precision {
        Precision::Fp64 => (1 << 13, 1 << 14),
        Precision::Fp32 => (1 << 12, 1 << 13),
        Precision::Tf32 => (1 << 12, 1 << 15),
        _ => (1 << 12, 1 << 16),
    };
    std::iter::successors(
        Some(Shape {
            m: side,
            n: side,
            k,
        }),
        |&Shape { m, n, k }| match m {
            _ if k > 2 * m => Some(Shape { m, n, k: k / 2 }),
            64.. => Some(Shape {
                m: m / 2,
                n: n / 2,
                k,
            }),
            _ => None,
        },
    )
}

/// The largest shape that fits the memory, and a round of which fits a batch.
fn calibrate(trial: &Trial<'_>, precision: Precision, memory: Region) -> Result<Shape> {
    let device = trial.device;
    let fitting = || {
        shapes(precision)
            .filter(|&shape| FEWEST_SLOTS * Slot::bytes(precision, shape) <= memory.bytes)
    };
    let mut shape = fitting()
        .last()
        .ok_or(Halt::Unsupported("the GPU has too little memory".into()))?;
    loop {
        let slot = Slot::within(memory, precision, shape);
        device.fill(memory.slice(0, Slot::bytes(precision, shape)), 0)?;
        // The first try loads the kernel, and any other may meet a busy host.
        let mut seconds = f64::INFINITY;
        for _ in 0..3 {
            let start = device.clock();
            device.multiply(slot.products(precision, shape)[0])?;
            device.synchronize()?;
            seconds = seconds.min(device.clock() - start);
            trial.pulse()?;
        }
        let most = shape.operations() / seconds * LONGEST_ROUND_SECONDS / PRODUCTS_PER_ROUND;
        match fitting().find(|next| next.operations() <= most) {
            Some(next) if Some(next) == fitting().next() => return Ok(next),
            Some(next) if next.operations() > shape.operations() => shape = next,
            _ => return Ok(shape),
        }
    }
}

/// The matrices of one round.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    exact_a: Region,
    exact_b: Region,
    full_a: Region,
    rotated_a: Region,
    full_b: Region,
    pub exact_c: Region,
    pub full_c: Region,
    pub rotated_c: Region,
}

impl Slot {
    fn sizes(precision: Precision, Shape { m, n, k }: Shape) -> [u64; 8] {
        let (a, b) = (
            m * k * precision.input_bytes(),
            n * k * precision.input_bytes(),
        );
        let c = m * n * precision.output().bytes();
        [a, b, a, a, b, c, c, c]
    }

    pub(super) fn bytes(precision: Precision, shape: Shape) -> u64 {
        let aligned = |bytes: u64| bytes.next_multiple_of(Region::ALIGNMENT);
        Self::sizes(precision, shape).map(aligned).iter().sum()
    }

    fn within(mut memory: Region, precision: Precision, shape: Shape) -> Self {
        let [
            exact_a,
            exact_b,
            full_a,
            rotated_a,
            full_b,
            exact_c,
            full_c,
            rotated_c,
        ] = Self::sizes(precision, shape).map(|bytes| memory.take(bytes));
        Self {
            exact_a,
            exact_b,
            full_a,
            rotated_a,
            full_b,
            exact_c,
            full_c,
            rotated_c,
        }
    }

    fn products(&self, precision: Precision, shape: Shape) -> [Product; 3] {
        [
            (self.exact_a, self.exact_b, self.exact_c),
            (self.full_a, self.full_b, self.full_c),
            (self.rotated_a, self.full_b, self.rotated_c),
        ]
        .map(|(a, b, c)| Product {
            precision,
            shape,
            a: a.address,
            b: b.address,
            c: c.address,
            same_order: true,
        })
    }
}

/// The same inputs in slots all over the memory, which the rounds take in turn.
pub(super) struct Rounds<'a> {
    device: &'a dyn Device,
    precision: Precision,
    shape: Shape,
    exact: Exact<'a>,
    checksums: Vec<u64>,
    pub rotation: u64,
    slots: Vec<Slot>,
    next: usize,
    answers: Allocation<'a>,
}

impl<'a> Rounds<'a> {
    pub(super) fn prepare(
        trial: &Trial<'a>,
        precision: Precision,
        shape: Shape,
        memory: Region,
        seed: u64,
    ) -> Result<Self> {
        let device = trial.device;
        let mut random = Rng::with_seed(seed);
        let count = (memory.bytes / Slot::bytes(precision, shape)).min(MOST_SLOTS);
        let spacing = memory.bytes / count / Region::ALIGNMENT * Region::ALIGNMENT;
        let slot = |index| Slot::within(memory.slice(index * spacing, spacing), precision, shape);
        let exact = Exact::new(device, precision, shape, &mut random)?;
        // The slots are not laid out yet.
        let room = &mut { memory };
        let integers = [
            exact.a.upload_integers(device, room)?,
            exact.b.upload_integers(device, room)?,
        ];
        let checksums = exact.checksums(device, &integers, &mut random)?;
        let rounds = Self {
            device,
            precision,
            shape,
            checksums,
            exact,
            // Odd, so that a row also moves to another thread of its tile.
            rotation: random.u64(shape.m / 4..shape.m / 2) | 1,
            slots: (0..count).map(slot).collect(),
            next: 0,
            answers: Allocation::new(device, count * Self::answer_bytes(shape))?,
        };
        rounds.lay_out(
            trial,
            &Operand::full_mantissa(precision, shape, &mut random),
        )?;
        Ok(rounds)
    }

    fn lay_out(&self, trial: &Trial<'_>, [full_a, full_b]: &[Operand; 2]) -> Result<()> {
        let device = self.device;
        let (exact_a, exact_b) = (self.exact.a.upload(device)?, self.exact.b.upload(device)?);
        let (full_a, full_b) = (full_a.upload(device)?, full_b.upload(device)?);
        for slot in &self.slots {
            exact_a.lay_out(slot.exact_a.address, 0)?;
            exact_b.lay_out(slot.exact_b.address, 0)?;
            full_a.lay_out(slot.full_a.address, 0)?;
            full_a.lay_out(slot.rotated_a.address, self.rotation)?;
            full_b.lay_out(slot.full_b.address, 0)?;
            device.synchronize()?;
            trial.pulse()?;
        }
        // From here on, each round's checks poison the outputs of the next.
        let first = &self.slots[0];
        for output in [first.exact_c, first.full_c, first.rotated_c] {
            device.fill(output, POISON)?;
        }
        Ok(())
    }

    fn answer_bytes(shape: Shape) -> u64 {
        2 * Tally::BYTES + Exact::answer_bytes(shape.m)
    }

    /// Runs and verifies `count` rounds, fewer than there are slots, so that none is overwritten.
    /// `tamper` comes between computing and checking.
    pub(super) fn run(
        &mut self,
        trial: &Trial<'_>,
        count: u64,
        tamper: &mut dyn FnMut(&Slot) -> Result<()>,
    ) -> Result<Agreement> {
        let answer_bytes = Self::answer_bytes(self.shape);
        let answers = self.answers.region.slice(0, count * answer_bytes);
        self.device.fill(answers, 0)?;
        let mut launched = Vec::new();
        for round in 0..count {
            let slot = self.slots[self.next];
            self.next = (self.next + 1) % self.slots.len();
            for product in slot.products(self.precision, self.shape) {
                self.device.multiply(product)?;
            }
            tamper(&slot)?;
            let check = self.check(&slot, answers.address + round * answer_bytes)?;
            launched.push((slot, check));
        }

        let answers = read_words(self.device, answers)?;
        let mut agreement = Agreement::BitForBit;
        for ((slot, check), answers) in launched
            .iter()
            .zip(answers.chunks(answer_bytes as usize / 8))
        {
            let (tallies, exact) = answers.split_at(2 * Tally::WORDS);
            self.exact
                .verify(trial, slot.exact_c.address, 0, &self.checksums, exact)?;
            if verify_rotated(self.device, check, self.shape, tallies)? == Agreement::WithinRounding
            {
                agreement = Agreement::WithinRounding;
            }
        }
        Ok(agreement)
    }

    pub(super) fn next_slot(&self) -> Slot {
        self.slots[self.next]
    }

    fn check(&self, slot: &Slot, answers: u64) -> Result<CheckRotated> {
        let (next, Shape { m, n, k }) = (self.next_slot(), self.shape);
        let rotated = CheckRotated {
            outputs: Outputs {
                kind: self.precision.output(),
                rows: m,
                columns: n,
                bound: self.precision.full_mantissa_bound(k),
            },
            product: slot.full_c.address,
            rotated: slot.rotated_c.address,
            poison: next.full_c.address,
            poison_rotated: next.rotated_c.address,
            rotation: self.rotation,
            rounding: self.precision.rounding_bound(k),
            tallies: answers,
        };
        let exact_answers = answers + 2 * Tally::BYTES;
        let exact = self
            .exact
            .check(slot.exact_c.address, m, next.exact_c.address, exact_answers);
        self.device.launch(Kernel::CheckRotated(rotated))?;
        self.device.launch(Kernel::CheckExact(exact))?;
        Ok(rotated)
    }
}
