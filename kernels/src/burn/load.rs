//! Our own matrix kernel, which `tensor` and `power` share. It needs only the driver.
//!
//! A first product of small integers must be the host's. In all later ones the operands are nearly
//! Gaussian, every sum is hashed, and the SMs vote.

use gpunode_core::burn::{Halt, Shape};

use super::{
    device::{Device, Facts, Kernel, Load, Program, Result, Span, Tally, Upset},
    memory,
    pattern::{Pattern, derive, mix},
    trial::{Allocation, Trial, read_words},
    vote::{self, Question},
};

const RECORD_BYTES: u64 = 24;
const ODD: u64 = 0x2c1b_3c6d;

/// The instructions that do the multiplying. Each has a file in `kernels/cuda/burn`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Engine {
    Hopper,
    Ampere,
    Turing,
    Volta,
    Scalar,
}

impl Engine {
    /// Those that the GPU has, fastest first. The later ones stand in if one is left out.
    pub(super) fn all_on(facts: &Facts) -> &'static [Self] {
        match facts.architecture() {
            90 => &[Self::Hopper, Self::Ampere, Self::Scalar],
            80.. => &[Self::Ampere, Self::Scalar],
            75.. => &[Self::Turing, Self::Scalar],
            70.. => &[Self::Volta, Self::Scalar],
            _ => &[Self::Scalar],
        }
    }

    /// The family of `sm` that tests the same part.
    pub fn family(self) -> &'static str {
        match self {
            Self::Hopper => "warpgroup-tensor",
            Self::Ampere | Self::Turing | Self::Volta => "tensor",
            Self::Scalar => "fp32",
        }
    }

    pub(super) fn instruction(self) -> &'static str {
        match self {
            Self::Hopper => "wgmma in BF16",
            Self::Ampere => "mma.sync in BF16",
            Self::Turing | Self::Volta => "mma.sync in FP16",
            Self::Scalar => "fma in FP32",
        }
    }

    /// What a block multiplies in a round, and how many times over.
    fn product(self) -> (Shape, u64) {
        let (m, k, repeats) = match self {
            Self::Hopper => (128, 256, 1),
            Self::Ampere | Self::Turing | Self::Volta => (32, 32, 16),
            Self::Scalar => (32, 32, 1),
        };
        (Shape { m, n: 256, k }, repeats)
    }

    pub fn operations_per_round(self) -> f64 {
        let (shape, repeats) = self.product();
        shape.operations() * repeats as f64
    }

    /// Of the product of small integers from `seed`, whose sums all stay under 2²⁴.
    pub fn exact_signature(self, seed: u64) -> u64 {
        let (Shape { m, n, k }, repeats) = self.product();
        let matrix = |which: u64, rows: u64| {
            let bits =
                |index: u64| mix(seed.wrapping_add(which << 32 | (index / k) << 16 | (index % k)));
            Vec::from_iter((0..rows * k).map(|index| (bits(index) as u32 % 91) as i16 - 45))
        };
        let (a, b) = (matrix(0, m), matrix(1, n));
        let mut signature = 0u64;
        for row in a.chunks(k as usize) {
            for column in b.chunks(k as usize) {
                let sum: i32 = (row.iter().zip(column).map(|(a, b)| i32::from(a * b))).sum();
                let bits = u64::from(((sum * repeats as i32) as f32).to_bits());
                signature = signature.wrapping_add(bits * (bits ^ ODD));
            }
        }
        signature
    }
}

/// An engine that has given the host's answer.
pub(super) struct Multiplier<'a> {
    device: &'a dyn Device,
    pub engine: Engine,
    /// The tally, and then the records.
    answers: Allocation<'a>,
    seed: u64,
    launches: u64,
}

/// What one launch is to do.
#[derive(Clone, Copy)]
pub(super) struct Work {
    pub rounds: u64,
    pub span: Span,
    pub expect: Pattern,
    pub upset: Upset,
}

impl Work {
    pub(super) fn products(rounds: u64) -> Self {
        Self {
            rounds,
            span: Span::default(),
            expect: Pattern::NONE,
            upset: Upset::default(),
        }
    }

    /// As many products as it takes to invert `span`, which holds `expect`.
    pub(super) fn streaming(facts: &Facts, span: Span, expect: Pattern) -> Self {
        let rounds = span
            .words
            .div_ceil(Load::CHUNK_WORDS * u64::from(facts.sms));
        Self {
            span,
            expect,
            ..Self::products(rounds)
        }
    }
}

impl<'a> Multiplier<'a> {
    /// With the first of `engines` that works here.
    pub(super) fn new(trial: &mut Trial<'a>, engines: &[Engine]) -> Result<Self> {
        let (device, seed) = (trial.device, trial.seed);
        let bytes = Tally::BYTES + RECORD_BYTES * u64::from(device.facts().sms);
        for &engine in engines {
            let multiplier = Self {
                device,
                engine,
                answers: Allocation::new(device, bytes)?,
                seed,
                launches: 0,
            };
            let prove = || {
                device.load(Program::Load(engine))?;
                multiplier.launch(Work::products(1), true)
            };
            if trial.try_family(engine.family(), prove)?.is_some() {
                return Ok(multiplier);
            }
        }
        let reasons = Vec::from_iter(trial.measured.left_out.iter().map(|one| one.to_string()));
        Err(Halt::Unsupported(reasons.join("; ")))
    }

    /// Gives the operations that were verified, and the SM of each block.
    pub(super) fn run(&mut self, trial: &Trial<'_>, work: Work) -> Result<(f64, Vec<u32>)> {
        self.launches += 1;
        let (tally, sms) = trial.run_family(self.engine.family(), || self.launch(work, false))?;
        memory::verify(self.device, work.span, work.expect, tally)?;
        let rounds = work.rounds * sms.len() as u64;
        Ok((rounds as f64 * self.engine.operations_per_round(), sms))
    }

    /// Judges the sums, and leaves the memory's tally to the caller.
    pub(super) fn launch(&self, work: Work, exact: bool) -> Result<(Tally, Vec<u32>)> {
        let (answers, seed) = (self.answers.region, derive(self.seed, self.launches));
        let job = Load {
            records: answers.address + Tally::BYTES,
            seed,
            exact: exact.into(),
            rounds: work.rounds,
            span: work.span,
            expect: work.expect,
            tally: answers.address,
            upset: work.upset,
        };
        self.device.fill(answers, 0)?;
        self.device.launch(Kernel::Load(self.engine, job))?;
        let name = self.engine.instruction();
        let known = [None, exact.then(|| self.engine.exact_signature(seed))];
        let questions = known.map(|known| Question { name, known });
        let words = read_words(self.device, answers)?;
        let sms = vote::count(self.engine.family(), &questions, &words[Tally::WORDS..])?;
        Ok((Tally::from_words(&words), sms))
    }
}
