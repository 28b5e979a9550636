//! What an entry of the table says: an instruction, and a family of them.

use super::{
    lane::Lane,
    operand::{Operand, Registers, Space, WARP},
};
use crate::burn::{arguments::Chains, facts::Facts};

/// Instructions that use the same part of an SM, and share a kernel.
#[derive(Debug)]
pub struct Family {
    /// As reports give it.
    pub name: &'static str,
    pub threads: u32,
    /// The words of hash that each thread keeps.
    pub(super) chains: usize,
    pub support: Support,
    pub(super) instructions: Vec<Instruction>,
}

/// What a family's kernel needs besides its memory.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Support {
    Nothing,
    /// The start of the table, copied into constant memory.
    Constants,
    /// A tensor map of the table and the scratch memory, and a barrier for each warp.
    BulkCopies,
    /// Blocks that run in pairs, and a barrier for each warp.
    Clusters,
    /// Code for `sm_90a`, which runs on no other generation.
    Warpgroups,
}

impl Support {
    pub(crate) fn has_barriers(self) -> bool {
        matches!(self, Self::BulkCopies | Self::Clusters)
    }
}

impl Family {
    pub(super) fn new(
        name: &'static str,
        instructions: impl IntoIterator<Item = Instruction>,
    ) -> Self {
        Self {
            name,
            threads: 1024,
            chains: 8,
            support: Support::Nothing,
            instructions: Vec::from_iter(instructions),
        }
    }

    pub(super) fn with(self, support: Support) -> Self {
        Self { support, ..self }
    }

    pub(super) fn threads(self, threads: u32) -> Self {
        Self { threads, ..self }
    }

    /// Gives all of its instructions a least architecture.
    pub(super) fn since(mut self, architecture: u32) -> Self {
        for instruction in &mut self.instructions {
            instruction.since = instruction.since.max(architecture);
        }
        self
    }

    /// Those that this GPU and its driver have, in the order of their signatures.
    pub fn instructions(&self, facts: &Facts) -> impl Iterator<Item = &Instruction> {
        let runs = |one: &&Instruction| facts.architecture() >= one.since && (one.only)(facts);
        self.instructions.iter().filter(runs)
    }

    /// Of one block: its SM, and a signature for each instruction.
    pub fn record_bytes(&self, facts: &Facts) -> u64 {
        8 * (1 + self.instructions(facts).count() as u64)
    }

    /// Whether the kernel keeps within `job`'s table and scratch memory. It takes at least one row
    /// of each, copies whole pieces, and works out offsets in 32 bits.
    pub fn keeps_within(&self, job: &Chains, threads: u32, blocks: u32) -> bool {
        const WIDEST_ACCESS: u32 = 16;
        let holds = |bytes: u64, least: u32| {
            let most = u32::MAX / blocks.saturating_add(1);
            (least.into()..=most.into()).contains(&bytes)
                && bytes.is_multiple_of((WARP * WIDEST_ACCESS).into())
        };
        threads <= self.threads
            && holds(job.table_bytes, Space::NEAR_TABLE_BYTES)
            && holds(job.scratch_bytes, self.threads * WIDEST_ACCESS)
    }

    /// How often a step executes `instruction`: so often that every chain takes a result.
    pub(super) fn executions(&self, instruction: &Instruction) -> usize {
        self.chains
            .min(2 * self.chains / instruction.result.words())
    }

    /// The steps in which a block verifies at least `effort` warp results of `instruction`, times
    /// the instruction's own share.
    pub fn steps(&self, instruction: &Instruction, effort: u32) -> u32 {
        effort.div_ceil(self.effort_per_step(instruction))
    }

    pub(super) fn effort_per_step(&self, instruction: &Instruction) -> u32 {
        (f64::from(self.results_per_step(instruction)) / instruction.share) as u32
    }

    /// The warp results that one step of one block verifies.
    pub fn results_per_step(&self, instruction: &Instruction) -> u32 {
        let each = if instruction.is_copy {
            instruction.result.words()
        } else {
            1
        };
        self.threads / WARP * (self.executions(instruction) * each) as u32
    }
}

#[derive(Debug)]
pub struct Instruction {
    pub name: String,
    pub(super) result: Registers,
    pub(super) operands: Vec<Operand>,
    /// PTX, with `$r` for the result and `$a` to `$d` for the operands. All executions of a step go
    /// through one phase before any begins the next.
    pub(super) phases: Vec<String>,
    since: u32,
    only: fn(&Facts) -> bool,
    /// How many results it gets for each that a usual instruction does.
    share: f64,
    /// A copy has no result of its own, so each word for each lane counts as one.
    is_copy: bool,
    /// `None` where the rounding is the hardware's own affair, and only the SMs' vote can judge.
    pub(super) reference: Option<fn(&mut Lane<'_>) -> u128>,
}

/// An instruction that takes its result and then its operands.
pub(super) fn op(name: &str, result: Registers, operands: &[Operand]) -> Instruction {
    let arguments = ["$r", "$a", "$b", "$c", "$d"][..=operands.len()].join(", ");
    Instruction {
        name: name.into(),
        result,
        operands: operands.to_vec(),
        phases: vec![format!("{name} {arguments};")],
        since: 50,
        only: |_| true,
        share: 1.0,
        is_copy: false,
        reference: None,
    }
}

impl Instruction {
    /// Replaces the usual form. `$op` stands for the name.
    pub(super) fn code(mut self, code: &str) -> Self {
        self.phases.clear();
        self.then(code)
    }

    pub(super) fn then(mut self, code: &str) -> Self {
        self.phases.push(code.replace("$op", &self.name));
        self
    }

    pub(super) fn since(self, since: u32) -> Self {
        Self { since, ..self }
    }

    pub(super) fn only(self, only: fn(&Facts) -> bool) -> Self {
        Self { only, ..self }
    }

    pub(super) fn share(self, share: f64) -> Self {
        Self { share, ..self }
    }

    pub(super) fn copy(self) -> Self {
        let is_copy = true;
        Self { is_copy, ..self }
    }

    pub(super) fn host(self, reference: fn(&mut Lane<'_>) -> u128) -> Self {
        let reference = Some(reference);
        Self { reference, ..self }
    }

    pub fn has_reference(&self) -> bool {
        self.reference.is_some()
    }

    /// How many values of the operand at `place` a step makes. Executions share them, which leaves
    /// more of the time to the instruction itself, but no two take the same set.
    pub(super) fn variants(&self, place: usize, executions: usize) -> usize {
        match place {
            _ if self.operands.len() == 1 || self.operands[place].is_address() => executions,
            0 => executions.div_ceil(2),
            _ => executions.min(2),
        }
    }

    /// Which of them `execution` takes.
    pub(super) fn variant(&self, place: usize, execution: usize, executions: usize) -> usize {
        let half = execution / executions.div_ceil(2);
        let variants = self.variants(place, executions);
        match place {
            _ if variants == executions => execution,
            0 => execution % variants,
            1 => half,
            _ => (execution + half) % 2,
        }
    }
}
