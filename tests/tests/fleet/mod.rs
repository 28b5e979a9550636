//! The reports of a made-up fleet of H100 nodes, with the spread of a real one.

// The suites and the benchmark each use their own part of this.
#![allow(dead_code, clippy::unwrap_used)]

use fastrand::Rng;
use gpunode_core::{
    catalogue::Test,
    finding::Outcome,
    gpu::{Gpu, Readings},
    report::{Report, SCHEMA, Verdict},
    run::TestResult,
};
use gpunode_sim::node::SimNode;

/// The rates of one real H100, and how much of each is set by the chip's luck under its power cap.
const RATES: [(Test, f64, f64); 9] = [
    (Test::GemmFp64, 61.3, 1.0),
    (Test::GemmFp32, 51.0, 1.0),
    (Test::GemmTf32, 398.0, 1.0),
    (Test::GemmBf16, 718.0, 1.0),
    (Test::GemmFp16, 716.0, 1.0),
    (Test::GemmFp8, 1303.0, 1.0),
    (Test::GemmInt8, 882.0, 1.0),
    (Test::Memory, 3040.0, 0.2),
    (Test::Pcie, 50.0, 0.0),
];

pub(crate) struct Fleet {
    random: Rng,
    /// The standard deviation between chips, as a share of the rate.
    pub spread: f64,
}

impl Fleet {
    pub(crate) fn new(seed: u64) -> Self {
        Self {
            random: Rng::with_seed(seed),
            spread: 0.012,
        }
    }

    pub(crate) fn nodes(count: usize) -> Vec<Report> {
        let mut fleet = Self::new(1);
        (1..=count).map(|number| fleet.node(number)).collect()
    }

    /// A healthy node of 8 GPUs called `gn001` and so on.
    pub(crate) fn node(&mut self, number: usize) -> Report {
        let gpus: Vec<Gpu> = (0..8).map(|index| gpu(number, index)).collect();
        let aisle_c = 2.0 * self.normal();
        Report {
            schema: SCHEMA,
            node: format!("gn{number:03}"),
            verdict: Verdict::Healthy,
            reason: "8 GPUs, all checks passed".into(),
            tests: (gpus.iter().flat_map(|gpu| self.results(gpu, aisle_c))).collect(),
            gpus,
            versions: [("module".into(), SimNode::DRIVER_VERSION.into())].into(),
            generated: "2026-03-01T08:00:00Z".parse().ok(),
            ..Report::default()
        }
    }

    fn results(&mut self, gpu: &Gpu, aisle_c: f64) -> Vec<TestResult> {
        let luck = self.spread * self.normal();
        // The back row breathes the front row's air, and sits on the far socket.
        let (row_c, link) = if gpu.index < 4 {
            (0.0, 1.0)
        } else {
            (6.0, 0.78)
        };
        let temperature = 64.0 + aisle_c + row_c + 1.5 * self.normal();
        let result = |(test, usual, share): (Test, f64, f64)| {
            let usual = usual * if test == Test::Pcie { link } else { 1.0 };
            let rate = usual * (1.0 + share * luck + 0.003 * self.normal());
            let mut result = TestResult::new(test, gpu.subject(), Outcome::Pass, "simulated");
            result.seconds = 4.0;
            result.library = (share >= 0.5).then(|| "cuBLAS 13.0.2".into());
            let metrics = [
                (test.entry().rate.unwrap().name, rate),
                ("power_limit_w", 700.0),
                ("max_temperature_c", temperature.round()),
            ];
            result.metrics = metrics.map(|(name, value)| (name.into(), value)).into();
            result
        };
        RATES.map(result).into()
    }

    fn normal(&mut self) -> f64 {
        let radius = (-2.0 * (1.0 - self.random.f64()).ln()).sqrt();
        radius * (std::f64::consts::TAU * self.random.f64()).cos()
    }
}

fn gpu(node: usize, index: usize) -> Gpu {
    Gpu {
        uuid: format!("GPU-{node:08x}-0000-4000-8000-{index:012x}"),
        pci: SimNode::pci(index),
        minor: Some(index as u32),
        name: "Simulated H100 80GB".into(),
        index: index as u32,
        serial: Some((1_000_000_000_000 + 8 * node + index).to_string()),
        vbios: Some("96.00.74.00.01".into()),
        present: true,
        busy: false,
        mig_instances: None,
        readings: Readings {
            temperature_c: Some(38 + index as u32),
            power_limit_w: Some(700.0),
            memory_total_bytes: Some(85_520_809_984),
            remapped_rows_corrected: Some(0),
            remapped_rows_uncorrected: Some(0),
            pcie_width: Some(16),
            ecc_mode: Some(true),
            persistence_mode: Some(true),
            ..Readings::default()
        },
    }
}

pub(crate) fn results_of(report: &mut Report, gpu: usize) -> impl Iterator<Item = &mut TestResult> {
    let subject = report.gpus[gpu].subject();
    (report.tests.iter_mut()).filter(move |result| result.subject == subject)
}

/// Changes one metric in every test of one GPU.
pub(crate) fn alter(report: &mut Report, gpu: usize, metric: &str, change: impl Fn(f64) -> f64) {
    for value in results_of(report, gpu).filter_map(|result| result.metrics.get_mut(metric)) {
        *value = change(*value);
    }
}

/// As `--json` prints them.
pub(crate) fn lines(reports: &[Report]) -> String {
    let line = |report| serde_json::to_string(report).unwrap() + "\n";
    reports.iter().map(line).collect()
}
