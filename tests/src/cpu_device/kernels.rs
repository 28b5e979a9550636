//! What the kernels of `kernels/cuda/burn` do, on the CPU.

use gpunode_core::burn::Unit;
use gpunode_kernels::burn::{
    device::{Facts, Kernel, PowerPass, Signatures, Span, Spread, Tally},
    pattern::{Pattern, mix},
    signature::Block,
};

use super::{DeviceFault, MEMORY_BYTES_PER_SECOND, OPERATIONS_PER_SECOND, memory::Memory, product};

/// For the kernels whose speed no test reports.
const BRIEF_SECONDS: f64 = 1e-10;

/// Gives the seconds that the kernel is modelled to take.
pub(super) fn run(memory: &Memory, facts: &Facts, kernel: Kernel, faults: &[DeviceFault]) -> f64 {
    match kernel {
        Kernel::Spread(job) => spread(memory, job),
        Kernel::CheckExact(job) => product::check_exact(memory, job),
        Kernel::CheckRotated(job) => product::check_rotated(memory, job),
        Kernel::Signatures(job) => signatures(memory, facts, job, faults),
        Kernel::Memory(job) => {
            let blind = faults.contains(&DeviceFault::BlindCheck);
            let expect = if blind { Pattern::NONE } else { job.expect };
            verify_and_write(memory, job.span, expect, job.write, job.tallies);
            let accesses = [job.expect, job.write]
                .into_iter()
                .filter(|&one| one != Pattern::NONE);
            return (8 * job.span.words * accesses.count() as u64) as f64 / MEMORY_BYTES_PER_SECOND;
        }
        Kernel::Power(job) => {
            power(memory, job, faults);
            return job.operations() / OPERATIONS_PER_SECOND;
        }
    }
    BRIEF_SECONDS
}

fn spread(memory: &Memory, job: Spread) {
    for row in 0..job.rows {
        let window = job.pool + 8 * job.step * ((row + job.rotation) % job.rows);
        memory.write(
            job.matrix + 8 * row * job.row_words,
            &memory.read(window, 8 * job.row_words),
        );
    }
}

fn verify_and_write(memory: &Memory, span: Span, expect: Pattern, write: Pattern, tally: u64) {
    let mut words = memory.read_words(span.address, span.words);
    let mut wrong = Vec::new();
    let (verifies, writes) = (expect != Pattern::NONE, write != Pattern::NONE);
    for (index, word) in (0..).zip(&mut words) {
        if verifies && *word != expect.word(span.origin + index) {
            wrong.push((index, *word));
        } else if writes {
            *word = write.word(span.origin + index);
        }
    }
    memory.write_words(span.address, &words);
    memory.count(tally, span.words, &wrong);
}

fn signatures(memory: &Memory, facts: &Facts, job: Signatures, faults: &[DeviceFault]) {
    let block = Block {
        seed: job.seed,
        threads: facts.block_threads,
        shared_words: job.shared_words as u32,
    };
    // The units that the host cannot reproduce give some answer on which sound SMs agree.
    let signature = |unit, upset| {
        block
            .signature(unit, upset)
            .unwrap_or(mix(job.seed ^ upset))
    };
    let sound: Vec<u64> = Unit::ALL.iter().map(|&unit| signature(unit, 0)).collect();
    let record = |sm: u32| {
        let answer = |&unit: &Unit| {
            let planted = (job.upset.sm, job.upset.unit) == (sm.into(), unit as u64);
            let bad = faults.contains(&DeviceFault::BadSm { sm, unit });
            match u64::from(planted) * job.upset.bits + u64::from(bad) {
                0 => sound[unit as usize],
                upset => signature(unit, upset),
            }
        };
        Vec::from_iter(std::iter::once(u64::from(sm) + 1).chain(Unit::ALL.iter().map(answer)))
    };
    let sms = facts.sms - u32::from(faults.contains(&DeviceFault::DeadSm));
    let records: Vec<Vec<u64>> = (0..sms).map(record).collect();
    let blocks = records.iter().cycle().take(job.blocks as usize);
    memory.write_words(
        job.records,
        &blocks.flatten().copied().collect::<Vec<u64>>(),
    );
}

fn power(memory: &Memory, job: PowerPass, faults: &[DeviceFault]) {
    const ORDER: usize = PowerPass::ORDER;
    verify_and_write(
        memory,
        job.span,
        job.expect,
        job.expect.inverse(),
        job.tallies,
    );

    let operands: Vec<f32> =
        bytemuck::pod_collect_to_vec(&memory.read(job.operands, (8 * ORDER * ORDER) as u64));
    let (a, b) = operands.split_at(ORDER * ORDER);
    let mut sums = Vec::new();
    for row in a.chunks(ORDER) {
        for column in b.chunks(ORDER) {
            let product = row.iter().zip(column).fold(0.0, |sum, (a, b)| sum + a * b);
            sums.push((product * (PowerPass::CHUNKS * job.repeats) as f32).to_bits());
        }
    }
    let bad_sm = faults.iter().find_map(|fault| match *fault {
        DeviceFault::BadSm {
            sm,
            unit: Unit::Tensor,
        } => Some(u64::from(sm)),
        _ => None,
    });
    sums[0] ^= job.upset as u32 | u32::from(bad_sm.is_some());
    let signature = sums
        .into_iter()
        .map(|bits| mix(bits.into()))
        .fold(0, u64::wrapping_add);
    let wrong = (signature != job.signature).then_some((bad_sm.unwrap_or(0), signature));
    memory.count(job.tallies + Tally::BYTES, job.warps(), wrong.as_slice());
}
