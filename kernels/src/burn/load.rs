//! Our own matrix kernel, which `tensor` and `power` share. It needs only the driver.
//!
//! A first product of small integers must be the host's. In all later ones the operands are nearly
//! Gaussian, every sum is hashed, and the SMs vote.

use gpunode_core::burn::Halt;

use super::{
    device::{Device, Engine, Facts, Kernel, Load, Program, Result, Span, Tally, Upset},
    memory,
    pattern::{Pattern, derive},
    trial::{Allocation, Trial, read_words},
    vote::{self, Question},
};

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
        let bytes = Tally::BYTES + Load::RECORD_BYTES * u64::from(device.facts().sms);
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
