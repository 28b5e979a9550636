//! Proves matrix products right, and finds the element that is not.

use fastrand::Rng;
use gpunode_core::burn::{Halt, Mismatch, Shape};

use super::{
    device::{CheckExact, CheckRotated, Device, Outputs, Result, Tally},
    matrix::{Along, Operand, Pool},
    precision::Precision,
    trial::{Allocation, Trial, read_bits, read_words},
};

/// Integer inputs, and checksums of their product: C·x must equal A·(B·x) modulo 2^64.
///
/// The weights x are odd, so no error in one element of a row can vanish, and random, so errors in
/// several cancel only by chance.
///
/// The GPU's integer units work out the checksums, since the host would keep it waiting. The host
/// checks a sample of them, and itself works out the element that a wrong product is blamed for.
pub(super) struct Exact<'a> {
    pub a: Operand,
    pub b: Operand,
    precision: Precision,
    /// The product in hand: all of A and B, or their top left corners.
    pub shape: Shape,
    weights: Vec<u64>,
    /// The weights, and then room for B·x and for A·(B·x).
    vectors: Allocation<'a>,
}

fn dot(integers: impl Iterator<Item = i32>, weights: &[u64]) -> u64 {
    let term =
        |(integer, weight): (i32, &u64)| i64::from(integer).cast_unsigned().wrapping_mul(*weight);
    integers.zip(weights).map(term).fold(0, u64::wrapping_add)
}

impl<'a> Exact<'a> {
    pub(super) fn new(
        device: &'a dyn Device,
        precision: Precision,
        shape: Shape,
        random: &mut Rng,
    ) -> Result<Self> {
        let [a, b] = Operand::exact(precision, shape, random);
        let weights: Vec<u64> = (0..shape.n).map(|_| random.u64(..) | 1).collect();
        let vectors = Allocation::new(device, 8 * (shape.n + shape.k + shape.m))?;
        device.write(vectors.region.address, bytemuck::cast_slice(&weights))?;
        Ok(Self {
            a,
            b,
            precision,
            shape,
            weights,
            vectors,
        })
    }

    /// The checksum of each row of the product. `a` and `b` hold the operands' integers.
    pub(super) fn checksums(
        &self,
        device: &dyn Device,
        [a, b]: &[Pool<'_>; 2],
        random: &mut Rng,
    ) -> Result<Vec<u64>> {
        let (Shape { m, n, k }, weights) = (self.shape, self.vectors.region.address);
        let sums = (self.vectors.region).slice(8 * self.weights.len() as u64, 8 * (k + m));
        device.fill(sums, 0)?;
        b.weigh(Along::Columns, (sums.address, k), (weights, n))?;
        a.weigh(Along::Rows, (sums.address + 8 * k, m), (sums.address, k))?;
        let mut b_times_weights = read_words(device, sums)?;
        let checksums = b_times_weights.split_off(k as usize);

        let (row, term) = (random.u64(..m), random.usize(..k as usize));
        let down_b = (0..n).map(|column| self.b.row(column)[term]);
        let along_a = self.a.row(row).iter().copied();
        let samples = [
            (dot(down_b, &self.weights), b_times_weights[term]),
            (dot(along_a, &b_times_weights), checksums[row as usize]),
        ];
        match samples.into_iter().find(|(right, found)| right != found) {
            Some((right, found)) => Err(Mismatch::new("wrong checksum of a product's inputs")
                .bits(right, found)
                .into()),
            None => Ok(checksums),
        }
    }

    /// The check of a product of `rows` rows. It adds a tally and the row sums into `answers`.
    pub(super) fn check(&self, product: u64, rows: u64, poison: u64, answers: u64) -> CheckExact {
        CheckExact {
            outputs: Outputs {
                kind: self.precision.output(),
                rows,
                columns: self.shape.n,
                bound: self.precision.largest_exact_sum() as f64,
            },
            product,
            poison,
            weights: self.vectors.region.address,
            row_sums: answers + Tally::BYTES,
            tally: answers,
        }
    }

    pub(super) fn answer_bytes(rows: u64) -> u64 {
        Tally::BYTES + 8 * rows
    }

    /// Judges the `answers` of the check of `product`, which holds the rows from `first_row` on.
    pub(super) fn verify(
        &self,
        trial: &Trial<'_>,
        product: u64,
        first_row: u64,
        checksums: &[u64],
        answers: &[u64],
    ) -> Result<()> {
        let (tally, sums) = (Tally::from_words(answers), &answers[Tally::WORDS..]);
        let rows = checksums.len() as u64;
        tally.covers(rows * self.shape.n, "elements")?;
        let wrong_rows = || (0..rows).filter(|&row| sums[row as usize] != checksums[row as usize]);
        let (row, mut columns) = match (tally.wrong, wrong_rows().next()) {
            (0, None) => return Ok(()),
            (0, Some(row)) => (row, 0..self.shape.n),
            _ => (tally.index % rows, tally.index / rows..self.shape.n),
        };

        let mut mismatch = Mismatch {
            shape: Some(self.shape),
            ..Mismatch::new(format!(
                "wrong exact product (impossible elements: {}, wrong row checksums: {})",
                tally.wrong,
                wrong_rows().count()
            ))
        };
        let kind = self.precision.output();
        // The mismatch stands whatever interrupts the search for its element.
        while let Some(column) = columns.next().filter(|_| trial.pulse().is_ok()) {
            let address = product + (column * rows + row) * kind.bytes();
            let Ok(actual) = read_bits(trial.device, address, kind.bytes()) else {
                break;
            };
            let expected = self.element(first_row + row, column) as f64;
            if kind.value(actual) != expected {
                mismatch.element = Some((first_row + row, column));
                mismatch.address = Some(format!("{address:#x}"));
                return Err(mismatch.bits(kind.bits(expected), actual).into());
            }
        }
        mismatch.reread_repeats = columns.is_empty().then_some(false);
        Err(mismatch.into())
    }

    fn element(&self, row: u64, column: u64) -> i64 {
        let terms = self.a.row(row).iter().zip(self.b.row(column));
        let terms = terms.take(self.shape.k as usize);
        terms.map(|(&a, &b)| i64::from(a) * i64::from(b)).sum()
    }
}

/// How a product compared with its recomputation from rotated rows.
#[derive(Debug, PartialEq, Eq)]
pub(super) enum Agreement {
    BitForBit,
    /// So many elements differ, and each so little, that the algorithm must add in another order.
    WithinRounding,
}

/// Judges the two tallies of `check`.
pub(super) fn verify_rotated(
    device: &dyn Device,
    check: &CheckRotated,
    shape: Shape,
    tallies: &[u64],
) -> Result<Agreement> {
    let (wrong, rounded) = (
        Tally::from_words(tallies),
        Tally::from_words(&tallies[Tally::WORDS..]),
    );
    let elements = shape.m * shape.n;
    wrong.covers(elements, "elements")?;
    let first = match (wrong.wrong, rounded.wrong) {
        (0, 0) => return Ok(Agreement::BitForBit),
        // One bad SM spoils twice its share of the elements, which is far less.
        (0, differing) if differing >= elements / 4 => return Ok(Agreement::WithinRounding),
        (0, _) => rounded,
        _ => wrong,
    };
    let (row, column) = (
        (first.index + check.rotation) % shape.m,
        first.index / shape.m,
    );
    let bytes = check.outputs.kind.bytes();
    let mut mismatch = Mismatch {
        shape: Some(shape),
        element: Some((row, column)),
        ..Mismatch::new(format!(
            "a product and its recomputation on other SMs disagree (differing elements: {})",
            wrong.wrong + rounded.wrong
        ))
    };
    if let Ok(twin) = read_bits(
        device,
        check.product + (column * shape.m + row) * bytes,
        bytes,
    ) {
        mismatch = mismatch.bits(twin, first.actual);
    }
    Err(Halt::from(mismatch))
}
