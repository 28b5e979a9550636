//! `sweep`: exact FP64 products of growing size, so that the library picks each of its kernels.

use fastrand::Rng;
use gpunode_core::burn::{Halt, Shape, SweepPoint};

use super::{
    device::{Kernel, POISON, Product, Program, Region, Result},
    matrix::Pool,
    pattern::derive,
    precision::Precision,
    product::Exact,
    trial::{Allocation, BATCH_SECONDS, Trial, read_words, size},
};

const SMALLEST_ORDER: u64 = 128;
/// Keeps each panel of an odd matrix aligned.
const FEWEST_ROWS: u64 = 32;

/// Each panel reads all of B, so thinner ones would wait for the memory.
const PANEL_SECONDS: f64 = 2.0 * BATCH_SECONDS;
/// The part of the time that is left which one growing shape may take.
const MOST_OF_THE_REST: f64 = 0.5;

pub(super) fn run(trial: &mut Trial<'_>) -> Result<()> {
    let device = trial.device;
    trial.load_library()?;
    device.load(Program::Product)?;
    let memory = trial.arena()?;
    let shapes = shapes(memory.bytes);
    let Some(&largest) = shapes.last() else {
        return Err(Halt::Unsupported("the GPU has too little memory".into()));
    };
    let mut sweep = Sweep::new(trial, memory, &shapes)?;
    let left = |trial: &Trial<'_>| trial.step.duration.as_secs_f64() - trial.seconds();
    let mut reached = 0;
    for &shape in &shapes {
        let share = if shape == largest {
            1.0
        } else {
            MOST_OF_THE_REST
        };
        if reached > 0 && !trial.step.complete && sweep.seconds_for(shape) > share * left(trial) {
            break;
        }
        sweep.measure(trial, shape)?;
        reached += 1;
    }
    if reached < shapes.len() {
        let operations = sweep.rate * left(trial);
        sweep.measure(trial, widest(memory.bytes, operations))?;
        let note = format!(
            "time ran out before the last {} shapes",
            shapes.len() - reached
        );
        trial.measured.notes.push(note);
    }
    for &shape in shapes.iter().cycle() {
        if trial.time_is_up() {
            break;
        } else if shape == shapes[0] || sweep.seconds_for(shape) < left(trial) {
            sweep.measure(trial, shape)?;
        }
    }
    describe(trial, sweep.products);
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

/// A product that fills the memory with about so many `operations`: the fewer, the shorter its K.
fn widest(memory_bytes: u64, operations: f64) -> Shape {
    let elements = (memory_bytes - 3 * Region::ALIGNMENT) / 8;
    let k = (operations / 2.0 / elements as f64) as u64;
    let k = k.min((elements / 3).isqrt()).max(SMALLEST_ORDER);
    let k = k - k % SMALLEST_ORDER;
    // An even side keeps every row aligned.
    let side = ((elements + k * k).isqrt() - k) & !1;
    Shape {
        m: side,
        n: side,
        k,
    }
}

/// Keeps the best rates of each shape.
fn record(points: &mut Vec<SweepPoint>, new: SweepPoint) {
    match points.iter_mut().find(|point| point.shape == new.shape) {
        Some(point) => {
            point.tflops = point.tflops.max(new.tflops);
            point.verified_tflops = point.verified_tflops.max(new.verified_tflops);
        }
        None => points.push(new),
    }
}

fn describe(trial: &mut Trial<'_>, products: u64) {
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
        "every element of {products} products verified, in {reached} shapes up to {largest} ({})",
        size(bytes(largest))
    );
}

/// Every product is of the top left corners of one A and one B, so that the host prepares only once.
struct Sweep<'a> {
    memory: Region,
    exact: Exact<'a>,
    pools: [Pool<'a>; 2],
    answers: Allocation<'a>,
    random: Rng,
    /// The best operations a second so far, by which panels are sized.
    rate: f64,
    products: u64,
}

impl<'a> Sweep<'a> {
    fn new(trial: &Trial<'a>, memory: Region, shapes: &[Shape]) -> Result<Self> {
        let (device, mut random) = (trial.device, Rng::with_seed(derive(trial.seed, 0)));
        let envelope = shapes
            .iter()
            .fold(widest(memory.bytes, 0.0), |all, one| Shape {
                m: all.m.max(one.m),
                n: all.n.max(one.n),
                k: all.k.max(one.k),
            });
        let exact = Exact::new(device, Precision::Fp64, envelope, &mut random)?;
        Ok(Self {
            memory,
            pools: [exact.a.upload(device)?, exact.b.upload(device)?],
            exact,
            answers: Allocation::new(device, Exact::answer_bytes(envelope.m))?,
            random,
            rate: 1e9,
            products: 0,
        })
    }

    fn seconds_for(&self, shape: Shape) -> f64 {
        shape.operations() / self.rate
    }

    fn measure(&mut self, trial: &mut Trial<'_>, shape: Shape) -> Result<()> {
        // The first product of a shape also loads its kernel, which matters only if it is short.
        let tries = 1 + usize::from(self.seconds_for(shape) < BATCH_SECONDS);
        for _ in 0..tries {
            let point = self.multiply(trial, shape)?;
            record(&mut trial.measured.sweep, point);
        }
        Ok(())
    }

    /// Multiplies and verifies in panels of rows.
    fn multiply(&mut self, trial: &mut Trial<'_>, shape: Shape) -> Result<SweepPoint> {
        let (device, Shape { m, n, k }) = (trial.device, shape);
        let (start, mut memory) = (device.clock(), self.memory);
        let [a, b, c] = [m * k, k * n, m * n].map(|elements| memory.take(8 * elements));
        self.exact.shape = shape;
        self.pools[0].lay_out_corner(a.address, m, k)?;
        self.pools[1].lay_out_corner(b.address, n, k)?;
        let checksums = self
            .exact
            .checksums(device, &self.pools, &mut self.random)?;

        let (mut first_row, mut seconds) = (0, 0.0);
        while first_row < m {
            let rows = self.panel_rows(shape, m - first_row);
            let panel = Product {
                precision: Precision::Fp64,
                shape: Shape { m: rows, n, k },
                a: a.address + 8 * first_row * k,
                b: b.address,
                c: c.address + 8 * first_row * n,
                same_order: false,
            };
            let checksums = &checksums[first_row as usize..][..rows as usize];
            let took = self.verified_panel(trial, panel, first_row, checksums)?;
            self.rate = self.rate.max(panel.shape.operations() / took);
            seconds += took;
            first_row += rows;
        }
        self.products += 1;
        Ok(SweepPoint {
            shape,
            tflops: shape.operations() / seconds / 1e12,
            verified_tflops: shape.operations() / (device.clock() - start) / 1e12,
        })
    }

    /// Of the rows that are `left`, and never so many that only a sliver remains.
    fn panel_rows(&self, shape: Shape, left: u64) -> u64 {
        let rows = (self.rate * PANEL_SECONDS / (2 * shape.n * shape.k) as f64) as u64;
        // Whole tiles where there is room for them.
        let tile = if rows >= 128 { 128 } else { FEWEST_ROWS };
        let rows = (rows - rows % tile).max(FEWEST_ROWS);
        if rows + rows / 4 >= left { left } else { rows }
    }

    /// Gives the seconds of the product alone.
    fn verified_panel(
        &self,
        trial: &mut Trial<'_>,
        panel: Product,
        first_row: u64,
        checksums: &[u64],
    ) -> Result<f64> {
        let (device, Shape { m: rows, n, .. }) = (trial.device, panel.shape);
        let answers = self.answers.region.slice(0, Exact::answer_bytes(rows));
        device.fill(answers, 0)?;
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
        let check = self.exact.check(panel.c, rows, 0, answers.address);
        device.launch(Kernel::CheckExact(check))?;
        let answers = read_words(device, answers)?;
        (self.exact).verify(trial, panel.c, first_row, checksums, &answers)?;
        trial.credit(panel.shape.operations())?;
        Ok(seconds)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn however_little_time_is_left_the_last_product_fills_the_memory() {
        let memory = 72 << 30;
        for operations in [-1e12, 0.0, 3e13, 1e14, 1e20] {
            let shape = widest(memory, operations);
            assert!(
                (memory / 1000 * 999..=memory).contains(&bytes(shape)),
                "{shape}"
            );
            assert!(shape.operations() <= operations.max(3e12), "{shape}");
        }
    }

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
