//! What the kernels of `kernels/cuda/burn` do, on the CPU.

use gpunode_kernels::burn::{
    device::{Addends, Facts, Kernel, Span, Spread, Tally, Weigh},
    pattern::Pattern,
};

use super::{
    DeviceFault, MEMORY_BYTES_PER_SECOND, OPERATIONS_PER_SECOND, memory::Memory, product, votes,
};

/// For the kernels whose speed no test reports.
const BRIEF_SECONDS: f64 = 1e-10;

/// Gives the seconds that the kernel is modelled to take.
pub(super) fn run(memory: &Memory, facts: &Facts, kernel: Kernel, faults: &[DeviceFault]) -> f64 {
    match kernel {
        Kernel::Spread(job) => spread(memory, job),
        Kernel::CheckExact(job) => product::check_exact(memory, job),
        Kernel::CheckRotated(job) => product::check_rotated(memory, job),
        Kernel::Weigh(job) => weigh(memory, job),
        Kernel::Addends(job) => addends(memory, job),
        Kernel::Chains(family, threads, job) => {
            let records = votes::chains(facts, family, threads, &job, faults);
            memory.write_words(job.records, &records);
        }
        Kernel::Memory(job) => {
            let blind = faults.contains(&DeviceFault::BlindCheck);
            let expect = if blind { Pattern::NONE } else { job.expect };
            verify_and_write(memory, job.span, expect, job.write, job.tallies, faults);
            let accesses = [job.expect, job.write]
                .into_iter()
                .filter(|&one| one != Pattern::NONE);
            return (8 * job.span.words * accesses.count() as u64) as f64 / MEMORY_BYTES_PER_SECOND;
        }
        Kernel::Load(engine, job) => {
            memory.write_words(job.records, &votes::load(facts, engine, &job, faults));
            if job.span.words > 0 {
                verify_and_write(
                    memory,
                    job.span,
                    job.expect,
                    job.expect.inverse(),
                    job.tally,
                    faults,
                );
            }
            let rounds = job.rounds * u64::from(facts.sms);
            return rounds as f64 * engine.operations_per_round() / OPERATIONS_PER_SECOND;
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

fn addends(memory: &Memory, job: Addends) {
    for segment in 0..job.segments {
        let address = job.address + 4 * segment * job.elements;
        let expected = (0..job.elements).map(|index| job.element(segment, index).to_bits());
        if job.tallies == 0 {
            memory.write(address, bytemuck::cast_slice(&Vec::from_iter(expected)));
            continue;
        }
        let found = (0..).zip(memory.read_elements(address, job.elements, 4));
        let wrong = found
            .zip(expected)
            .filter(|&((_, found), right)| found != u64::from(right));
        let wrong = Vec::from_iter(wrong.map(|(found, _)| found));
        memory.count(job.tallies + segment * Tally::BYTES, job.elements, &wrong);
    }
}

fn weigh(memory: &Memory, job: Weigh) {
    let length = (job.count - 1) * job.sum_stride + (job.terms - 1) * job.term_stride + 1;
    let pool = memory.read_words(job.pool, length);
    let weights = memory.read_words(job.weights, job.terms);
    let mut sums = memory.read_words(job.sums, job.count);
    for (index, sum) in (0..).zip(&mut sums) {
        for (term, weight) in (0..).zip(&weights) {
            let value =
                f64::from_bits(pool[(index * job.sum_stride + term * job.term_stride) as usize]);
            *sum = sum.wrapping_add(weight.wrapping_mul((value as i64).cast_unsigned()));
        }
    }
    memory.write_words(job.sums, &sums);
}

fn verify_and_write(
    memory: &Memory,
    span: Span,
    expect: Pattern,
    write: Pattern,
    tally: u64,
    faults: &[DeviceFault],
) {
    let misreader = faults.iter().find_map(|fault| match *fault {
        DeviceFault::Misreads { sm } => Some(sm),
        _ => None,
    });
    let mut words = memory.read_words(span.address, span.words);
    let mut wrong = Vec::new();
    let (verifies, writes) = (expect != Pattern::NONE, write != Pattern::NONE);
    for (index, word) in (0..).zip(&mut words) {
        let found = *word ^ u64::from(misreader.is_some() && index == span.words / 2);
        if verifies && found != expect.word(span.origin + index) {
            wrong.push((index, found));
        } else if writes {
            *word = write.word(span.origin + index);
        }
    }
    memory.write_words(span.address, &words);
    memory.count_on(misreader.unwrap_or(0), tally, span.words, &wrong);
}
