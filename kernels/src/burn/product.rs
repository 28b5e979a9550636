//! Proves matrix products right, and finds the element that is not.

use fastrand::Rng;
use gpunode_core::burn::{Halt, Mismatch, Shape};

use super::{
    device::{CheckExact, CheckRotated, Device, Outputs, Result, Tally},
    matrix::{Operand, Precision},
    trial::{Allocation, Trial, read_bits},
};

/// Rows between two signs of life while the host computes.
const ROWS_PER_PULSE: u64 = 64;

/// Integer inputs, and checksums of their product: C·x must equal A·(B·x) modulo 2^64.
///
/// The weights x are odd, so no error in one element of a row can vanish, and random, so errors in
/// several cancel only by chance.
pub(super) struct Exact<'a> {
    pub a: Operand,
    pub b: Operand,
    precision: Precision,
    shape: Shape,
    weights: Allocation<'a>,
    b_times_weights: Vec<u64>,
}

fn widen(integer: i32) -> u64 {
    i64::from(integer).cast_unsigned()
}

impl<'a> Exact<'a> {
    pub(super) fn new(
        trial: &Trial<'a>,
        precision: Precision,
        shape: Shape,
        random: &mut Rng,
    ) -> Result<Self> {
        let [a, b] = Operand::exact(precision, shape, random);
        let weights: Vec<u64> = (0..shape.n).map(|_| random.u64(..) | 1).collect();
        let mut b_times_weights = vec![0u64; shape.k as usize];
        for (column, &weight) in (0..).zip(&weights) {
            if column % ROWS_PER_PULSE == 0 {
                trial.pulse()?;
            }
            for (sum, &value) in b_times_weights.iter_mut().zip(b.row(column)) {
                *sum = sum.wrapping_add(weight.wrapping_mul(widen(value)));
            }
        }
        Ok(Self {
            a,
            b,
            precision,
            shape,
            weights: Allocation::holding(trial.device, bytemuck::cast_slice(&weights))?,
            b_times_weights,
        })
    }

    /// The checksums of `rows` of the product.
    pub(super) fn checksums(
        &self,
        trial: &Trial<'_>,
        rows: std::ops::Range<u64>,
    ) -> Result<Vec<u64>> {
        let checksum = |row| {
            if row % ROWS_PER_PULSE == 0 {
                trial.pulse()?;
            }
            let terms = self.a.row(row).iter().zip(&self.b_times_weights);
            Ok(terms.fold(0u64, |sum, (&value, &factor)| {
                sum.wrapping_add(factor.wrapping_mul(widen(value)))
            }))
        };
        rows.map(checksum).collect()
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
            weights: self.weights.region.address,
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
        let (tally, sums) = (Tally::from_words(answers), &answers[4..]);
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
                "wrong exact product ({} impossible elements, {} wrong row checksums)",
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
    let (wrong, rounded) = (Tally::from_words(tallies), Tally::from_words(&tallies[4..]));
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
            "a product and its recomputation on other SMs disagree ({} elements)",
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
