//! `sweep`: exact FP64 products of growing size, so that the library picks each of its kernels.

use fastrand::Rng;
use gpunode_core::burn::{Halt, Shape, SweepPoint};

use super::{
    device::{Kernel, POISON, Product, Region, Result},
    gemm::MEMORY_SHARE,
    matrix::Precision,
    pattern::derive,
    product::Exact,
    trial::{Allocation, BATCH_SECONDS, Trial, read_words, size},
};

const SMALLEST_ORDER: u64 = 128;
/// Keeps each panel of an odd matrix aligned.
const FEWEST_ROWS: u64 = 32;

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    trial.load_library()?;
    let memory = Allocation::most(trial.device, MEMORY_SHARE)?;
    let shapes = shapes(memory.region.bytes);
    if shapes.is_empty() {
        return Err(Halt::Unsupported("the GPU has too little memory".into()));
    }
    let mut sweep = Sweep {
        memory: memory.region,
        rate: 1e9,
        products: 0,
        must_finish: true,
    };
    for (index, &shape) in shapes.iter().cycle().enumerate() {
        sweep.must_finish = index == 0 || trial.step.complete && index < shapes.len();
        if !sweep.must_finish && trial.time_is_up() {
            break;
        }
        // The first product of a shape also loads its kernel, which matters only if it is short.
        let tries = if shape.operations() < sweep.rate * BATCH_SECONDS {
            2
        } else {
            1
        };
        for _ in 0..tries {
            if let Some(tflops) = sweep.multiply(trial, shape)? {
                record(&mut trial.measured.sweep, SweepPoint { shape, tflops });
            }
        }
    }
    describe(trial, &sweep, shapes.len());
    Ok(())
}

fn bytes(Shape { m, n, k }: Shape) -> u64 {
    8 * (m * k + k * n + m * n) + 3 * Region::ALIGNMENT
}

/// For each power of two a square, a shape with three odd sides and an odd square, and last the
/// square that fills the memory.
fn shapes(memory_bytes: u64) -> Vec<Shape> {
    let square = |order| Shape {
        m: order,
        n: order,
        k: order,
    };
    let largest = (memory_bytes.saturating_sub(3 * Region::ALIGNMENT) / 24).isqrt();
    let orders = std::iter::successors(Some(SMALLEST_ORDER), |order| Some(order * 2));
    let mut shapes: Vec<Shape> = orders
        .take_while(|&order| order < largest)
        .flat_map(|order| {
            let oblong = Shape {
                m: 2 * order + 1,
                n: order / 2 + 3,
                k: order - 1,
            };
            [square(order), oblong, square((order * 181 / 128) | 1)]
        })
        .filter(|&shape| bytes(shape) < bytes(square(largest)))
        .collect();
    shapes.extend((largest >= SMALLEST_ORDER).then(|| square(largest)));
    shapes
}

/// Keeps the best rate of each shape.
fn record(points: &mut Vec<SweepPoint>, new: SweepPoint) {
    match points.iter_mut().find(|point| point.shape == new.shape) {
        Some(point) => point.tflops = point.tflops.max(new.tflops),
        None => points.push(new),
    }
}

fn describe(trial: &mut Trial<'_>, sweep: &Sweep, planned: usize) {
    let points = &trial.measured.sweep;
    let (reached, best) = (
        points.len(),
        points.iter().map(|point| point.tflops).fold(0.0, f64::max),
    );
    let Some(largest) = points
        .iter()
        .map(|point| point.shape)
        .max_by_key(|&shape| bytes(shape))
    else {
        return;
    };
    trial.metric("tflops", best);
    trial.metric("operations_verified", trial.measured.work);
    trial.metric("bytes_tested", bytes(largest) as f64);
    trial.measured.coverage = format!(
        "every element of {} products verified, in {reached} shapes up to {largest} ({})",
        sweep.products,
        size(bytes(largest))
    );
    if reached < planned {
        let note = format!("time ran out before the last {} shapes", planned - reached);
        trial.measured.notes.push(note);
    }
}

struct Sweep {
    memory: Region,
    /// The best operations a second so far, by which panels are sized.
    rate: f64,
    products: u64,
    must_finish: bool,
}

impl Sweep {
    /// Multiplies and verifies in panels of rows. Gives the TFLOP/s, unless the time ran out.
    fn multiply(&mut self, trial: &mut Trial<'_>, shape: Shape) -> Result<Option<f64>> {
        let (device, Shape { m, n, k }) = (trial.device, shape);
        let mut random = Rng::with_seed(derive(trial.seed, self.products));
        let exact = Exact::new(trial, Precision::Fp64, shape, &mut random)?;
        let mut memory = self.memory;
        let [a, b, c] = [m * k, k * n, m * n].map(|elements| memory.take(8 * elements));
        for (operand, matrix) in [(&exact.a, a), (&exact.b, b)] {
            let pool = operand.upload(device)?;
            pool.lay_out(matrix.address, 0)?;
            trial.start_work()?;
        }

        let (mut first_row, mut seconds) = (0, 0.0);
        while first_row < m {
            if !self.must_finish && trial.time_is_up() {
                return Ok(None);
            }
            let rows = self.panel_rows(shape).min(m - first_row);
            let panel = Product {
                precision: Precision::Fp64,
                shape: Shape { m: rows, n, k },
                a: a.address + 8 * first_row * k,
                b: b.address,
                c: c.address + 8 * first_row * n,
                same_order: false,
            };
            let took = verified_panel(trial, &exact, panel, first_row)?;
            self.rate = self.rate.max(panel.shape.operations() / took);
            seconds += took;
            first_row += rows;
        }
        self.products += 1;
        Ok(Some(shape.operations() / seconds / 1e12))
    }

    fn panel_rows(&self, shape: Shape) -> u64 {
        let rows = (self.rate * BATCH_SECONDS / (2 * shape.n * shape.k) as f64) as u64;
        // Whole tiles where there is room for them.
        let tile = if rows >= 128 { 128 } else { FEWEST_ROWS };
        (rows - rows % tile).max(FEWEST_ROWS)
    }
}

/// Gives the seconds of the product alone.
fn verified_panel(
    trial: &mut Trial<'_>,
    exact: &Exact<'_>,
    panel: Product,
    first_row: u64,
) -> Result<f64> {
    let (device, Shape { m: rows, n, .. }) = (trial.device, panel.shape);
    let checksums = exact.checksums(trial, first_row..first_row + rows)?;
    let answers = Allocation::new(device, Exact::answer_bytes(rows))?;
    device.fill(answers.region, 0)?;
    device.fill(
        Region {
            address: panel.c,
            bytes: 8 * rows * n,
        },
        POISON,
    )?;
    trial.start_work()?;

    let start = device.clock();
    device.multiply(panel)?;
    device.synchronize()?;
    let seconds = device.clock() - start;
    device.launch(Kernel::CheckExact(exact.check(
        panel.c,
        rows,
        0,
        answers.region.address,
    )))?;
    exact.verify(
        trial,
        panel.c,
        first_row,
        &checksums,
        &read_words(device, answers.region)?,
    )?;
    trial.credit(panel.shape.operations())?;
    Ok(seconds)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_start_at_128_include_odd_and_oblong_ones_and_end_with_the_memory_full() {
        for memory in [2 << 30, 72 << 30, 130 << 30] {
            let shapes = shapes(memory);
            assert_eq!(
                shapes[0],
                Shape {
                    m: 128,
                    n: 128,
                    k: 128
                }
            );
            assert!(
                shapes
                    .iter()
                    .any(|shape| shape.m % 2 == 1 && shape.m == shape.n)
            );
            assert!(
                shapes
                    .iter()
                    .any(|shape| shape.m != shape.n && shape.n != shape.k)
            );
            assert!(shapes.iter().all(|&shape| bytes(shape) <= memory));
            assert!(bytes(*shapes.last().unwrap()) > memory / 1000 * 999);
        }
    }
}
