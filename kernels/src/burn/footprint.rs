//! The memory that each piece of work reads or writes, so that a device can refuse work that would
//! stray. It must stay in step with the kernels. Sizes saturate, and then fit in no allocation.

use gpunode_core::burn::Shape;

use super::device::{Facts, Kernel, Load, MemoryPass, Outputs, Product, Region, Span, Spin, Tally};

fn array(address: u64, lengths: &[u64]) -> Region {
    let bytes = lengths.iter().copied().fold(1, u64::saturating_mul);
    Region { address, bytes }
}

/// The words from the first to the last that these counts of steps, each with its stride, reach.
fn strided(address: u64, steps: [(u64, u64); 2]) -> Region {
    let last = steps.map(|(count, stride)| count.saturating_sub(1).saturating_mul(stride));
    array(address, &[8, last.into_iter().fold(1, u64::saturating_add)])
}

fn matrix(address: u64, outputs: Outputs) -> Region {
    array(
        address,
        &[outputs.kind.bytes(), outputs.rows, outputs.columns],
    )
}

/// A kernel takes the words in pairs.
fn pairs(span: Span) -> Region {
    array(span.address, &[16, span.words.div_ceil(2)])
}

impl Kernel {
    pub fn footprint(&self, facts: &Facts) -> Vec<Region> {
        let blocks = u64::from(facts.sms);
        match *self {
            Self::Spread(job) => vec![
                array(job.matrix, &[8, job.rows, job.row_words]),
                strided(job.pool, [(job.rows, job.step), (job.row_words, 1)]),
            ],
            Self::Weigh(job) => vec![
                array(job.sums, &[8, job.count]),
                strided(
                    job.pool,
                    [(job.count, job.sum_stride), (job.terms, job.term_stride)],
                ),
                array(job.weights, &[8, job.terms]),
            ],
            Self::CheckExact(job) => {
                let mut regions = vec![
                    matrix(job.product, job.outputs),
                    array(job.weights, &[8, job.outputs.columns]),
                    array(job.row_sums, &[8, job.outputs.rows]),
                    array(job.tally, &[Tally::BYTES]),
                ];
                regions.extend((job.poison != 0).then(|| matrix(job.poison, job.outputs)));
                regions
            }
            Self::CheckRotated(job) => vec![
                matrix(job.product, job.outputs),
                matrix(job.rotated, job.outputs),
                matrix(job.poison, job.outputs),
                matrix(job.poison_rotated, job.outputs),
                array(job.tallies, &[2, Tally::BYTES]),
            ],
            Self::Memory(job) => vec![
                pairs(job.span),
                array(job.tallies, &[MemoryPass::TALLIES, Tally::BYTES]),
            ],
            Self::Addends(job) => {
                let mut regions = vec![array(job.address, &[4, job.elements, job.segments])];
                let tallies = array(job.tallies, &[job.segments, Tally::BYTES]);
                regions.extend((job.tallies != 0).then_some(tallies));
                regions
            }
            Self::Chains(family, _, job) => {
                let scratch_bytes = blocks.saturating_mul(job.scratch_bytes);
                vec![
                    array(job.records, &[blocks, family.record_bytes(facts)]),
                    array(job.table, &[job.table_bytes.saturating_add(scratch_bytes)]),
                ]
            }
            Self::Load(_, job) => {
                let mut regions = vec![
                    array(job.records, &[blocks, Load::RECORD_BYTES]),
                    array(job.tally, &[Tally::BYTES]),
                ];
                regions.extend((job.span.words > 0).then(|| pairs(job.span)));
                regions
            }
        }
    }
}

impl Product {
    pub fn footprint(&self) -> [Region; 3] {
        let (Shape { m, n, k }, input) = (self.shape, self.precision.input_bytes());
        [
            array(self.a, &[input, m, k]),
            array(self.b, &[input, k, n]),
            array(self.c, &[self.precision.output().bytes(), m, n]),
        ]
    }
}

impl Spin {
    pub fn footprint(&self) -> Region {
        array(self.answer, &[Self::ANSWER_BYTES])
    }
}
