//! The figures and their targets.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpunode_core::{
    burn::{FamilyCoverage, Shape, SweepPoint},
    catalogue::Test,
    run::TestResult,
};
use gpunode_kernels::burn::precision::Precision;

use crate::{
    Arguments, Row,
    client::{Diag, Treatment},
    reference::{self, Data, Reference},
    table::{
        Table,
        Target::{AtLeast, AtMost},
    },
};

const CUBE: Shape = Shape {
    m: 8192,
    n: 8192,
    k: 8192,
};

pub(crate) struct Benchmark<'a> {
    arguments: &'a Arguments,
    /// Later rows take their figures from it, if it ran.
    burn_in: Option<Diag>,
    pub table: Table,
}

impl<'a> Benchmark<'a> {
    pub(crate) fn new(arguments: &'a Arguments) -> Self {
        Self {
            arguments,
            burn_in: None,
            table: Table::new(),
        }
    }

    pub(crate) fn measure(&mut self, row: Row) {
        let measured = match row {
            Row::Quick => self.quick(),
            Row::Standard => self.standard(),
            Row::Stop => self.stop(),
            Row::Memory => self.memory(),
            Row::Gemm => {
                for &test in Test::ALL
                    .iter()
                    .filter(|&&test| Precision::of(test).is_some())
                {
                    let measured = self.gemm(test);
                    self.table.note_failure(test.word(), measured);
                }
                Ok(())
            }
            Row::Tensor => self.tensor(),
            Row::Sweep => self.sweep(),
            Row::Minute => self.minute(),
            Row::BurnIn => self.burn_in(),
            Row::Power => self.power(),
            Row::GpuBurn => self.gpu_burn(),
        };
        self.table.note_failure(&format!("{row:?}"), measured);
    }

    fn diag(&self, words: &[&str]) -> Result<Diag> {
        Diag::run(self.arguments, words, Treatment::None)?.passed()
    }

    fn quick(&mut self) -> Result<()> {
        let run = |treatment| Diag::run(self.arguments, &["quick"], treatment);
        let runs = (0..self.arguments.quick_runs).map(|_| run(Treatment::None));
        let mut runs = runs.collect::<Result<Vec<_>>>()?;
        let cold = run(Treatment::NoJitCache)?.passed()?;
        let alarms = Vec::from_iter(runs.iter().flat_map(Diag::alarms).map(|one| &one.detail));
        let from = format!("{} runs {alarms:?}", runs.len());
        self.table.print(
            "diag quick, alarms",
            alarms.len() as f64,
            AtMost(0.0),
            &from,
        );

        runs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
        let [fastest, median, ninth_decile] =
            [0, 5, 9].map(|tenths| runs[runs.len() * tenths / 10].seconds);
        let gpu = &cold.report.gpus.first().context("no GPU")?.name;
        let tests = runs[runs.len() / 2].report.tests.iter();
        let parts = Vec::from_iter(tests.map(|one| format!("{} {:.2}", one.name, one.seconds)));
        let from = format!(
            "median on an {gpu} ({}); fastest {fastest:.2}, nine in ten under {ninth_decile:.2}",
            parts.join(", ")
        );
        let most = if gpu.contains("H200") { 1.4 } else { 1.2 };
        self.table
            .print("diag quick, seconds", median, AtMost(most), &from);
        self.table.print(
            "diag quick with no JIT cache, seconds",
            cold.seconds,
            AtMost(3.0),
            "one run",
        );

        let families: Vec<FamilyCoverage> = cold.evidence(Test::Sm, "families")?;
        for (name, is_wgmma, least) in [("results", false, 21.0), ("wgmma sums", true, 17.0)] {
            let these = families
                .iter()
                .filter(|one| (one.family == "warpgroup-tensor") == is_wgmma);
            if let Some(fewest) = these.min_by_key(|one| one.fewest_results) {
                let (name, figure) = (
                    format!("log2 {name} an instruction and SM"),
                    (fewest.fewest_results as f64).log2(),
                );
                self.table.print(
                    &name,
                    figure,
                    AtLeast(least),
                    &format!("the fewest, in {}", fewest.family),
                );
            }
        }
        Ok(())
    }

    fn tensor(&mut self) -> Result<()> {
        let diag = self.diag(&["tensor", "--duration", &self.arguments.gemm.to_string()])?;
        let rate = diag.metric(Test::Tensor, "tflops")?;
        let bare = Reference::Products {
            test: Test::GemmBf16,
            data: Data::Gaussian,
            shapes: vec![CUBE],
            seconds: self.arguments.gemm.0.as_secs_f64(),
        }
        .measure()?[0];
        let from = format!("{rate:.1} / {bare:.1} at 8192 cubed, on Gaussian data");
        self.table.print(
            "tensor / bare cuBLAS in BF16",
            rate / bare,
            AtLeast(1.0),
            &from,
        );
        Ok(())
    }

    fn sweep(&mut self) -> Result<()> {
        let diag = self.diag(&["sweep"])?;
        let mut points: Vec<SweepPoint> = diag.evidence(Test::Sweep, "sweep")?;
        points.retain(|point| point.shape.operations() >= CUBE.operations());
        let bare = Reference::Products {
            test: Test::GemmFp64,
            data: Data::Integers,
            shapes: points.iter().map(|point| point.shape).collect(),
            seconds: 0.1,
        }
        .measure()?;
        for (point, bare) in points.iter().zip(bare) {
            let (name, rate) = (
                format!("sweep {} / bare cuBLAS", point.shape),
                point.verified_tflops,
            );
            self.table.print(
                &name,
                rate / bare,
                AtLeast(0.9),
                &format!("{rate:.1} / {bare:.1}"),
            );
        }
        Ok(())
    }

    /// A short burn-in, in which the gaps between the tests weigh most.
    fn minute(&mut self) -> Result<()> {
        let words = ["burn-in", "--duration", "60s"];
        let mut diag = Diag::run(self.arguments, &words, Treatment::MeterPower)?.passed()?;
        diag.power.sort_by(f64::total_cmp);
        let median = *diag
            .power
            .get(diag.power.len() / 2)
            .context("no power readings")?;
        let near_limit = diag.power.iter().filter(|&&share| share >= 0.97).count();
        let from = format!(
            "{near_limit} of {} readings reach it, in {:.1} s",
            diag.power.len(),
            diag.seconds
        );
        self.table.print(
            "60 s burn-in, median power / limit",
            median,
            AtLeast(0.97),
            &from,
        );
        let swept = diag.metric(Test::Sweep, "bytes_tested")?;
        let share = swept / diag.metric(Test::Memory, "bytes_tested")?;
        self.table.print(
            "its sweep, share of the free memory",
            share,
            AtLeast(0.89),
            "a tenth is left to cuBLAS",
        );
        Ok(())
    }

    fn standard(&mut self) -> Result<()> {
        let diag = self.diag(&["standard"])?;
        let from = format!("{} results", diag.report.tests.len());
        self.table
            .print("diag standard, seconds", diag.seconds, AtMost(20.0), &from);
        let caught = diag.metric(Test::Selftest, "caught")?;
        let injected = diag.metric(Test::Selftest, "injected")?;
        self.table.print(
            "selftest, share caught",
            caught / injected,
            AtLeast(1.0),
            &format!("{caught} of {injected}"),
        );
        Ok(())
    }

    fn stop(&mut self) -> Result<()> {
        for test in [Test::Memory, Test::GemmFp64] {
            let words = [test.word(), "--duration", "1m"];
            let diag = Diag::run(
                self.arguments,
                &words,
                Treatment::InterruptAfter(Duration::from_secs(3)),
            )?;
            ensure!(diag.result(test)?.interrupted, "{test} was not interrupted");
            self.table.print(
                &format!("Ctrl-C in {test}, seconds"),
                diag.seconds,
                AtMost(0.5),
                "until every process has gone",
            );
        }
        Ok(())
    }

    fn memory(&mut self) -> Result<()> {
        let diag = self.diag(&["memory", "--duration", "2s"])?;
        let metric = |name| diag.metric(Test::Memory, name);
        let (rate, copy) = (metric("gb_per_s")?, Reference::Copy.measure()?[0]);
        self.table.print(
            "memory / device copy",
            rate / copy,
            AtLeast(0.95),
            &format!("{rate:.0} / {copy:.0} GB/s"),
        );
        let from = format!("{:.0} bytes", metric("bytes_tested")?);
        self.table.print(
            "memory, share of free",
            metric("share_of_free_memory")?,
            AtLeast(0.99),
            &from,
        );

        let ours = metric("moving_inversions_seconds")?;
        let program = self.arguments.cuda_memtest.as_deref();
        let theirs = reference::cuda_memtest(
            program.with_context(|| format!("no --cuda-memtest; ours take {ours:.3} s"))?,
        )?;
        self.table.print(
            "moving inversions, times faster",
            theirs / ours,
            AtLeast(150.0),
            &format!("cuda_memtest {theirs:.1} s / {ours:.3} s"),
        );
        Ok(())
    }

    fn gemm(&mut self, test: Test) -> Result<()> {
        let diag = self.diag(&[test.word(), "--duration", &self.arguments.gemm.to_string()])?;
        let side = |name| diag.metric(test, name).map(|length| length as u64);
        let own = Shape {
            m: side("m")?,
            n: side("n")?,
            k: side("k")?,
        };
        let rate = diag.metric(test, "tflops")?;
        let bare = Reference::Products {
            test,
            data: Data::Mixed,
            shapes: vec![own, CUBE],
            // As long as the test worked, since a GPU slows as it warms.
            seconds: diag.metric(test, "operations_verified")? / rate / 1e12,
        }
        .measure()?;
        let from = format!(
            "{rate:.1} / {:.1} at {own} or {:.1} at 8192 cubed",
            bare[0], bare[1]
        );
        let target = AtLeast(if test == Test::GemmFp64 { 0.985 } else { 0.95 });
        self.table.print(
            &format!("{test} / bare cuBLAS"),
            rate / bare[0].max(bare[1]),
            target,
            &from,
        );
        Ok(())
    }

    fn burn_in(&mut self) -> Result<()> {
        let length = self.arguments.burn_in.to_string();
        let diag = Diag::run(
            self.arguments,
            &["burn-in", "--duration", &length],
            Treatment::None,
        )?;
        let from = format!(
            "{} results in {:.0} s",
            diag.report.tests.len(),
            diag.seconds
        );
        let alarms = diag.alarms().count();
        self.table
            .print("burn-in, alarms", alarms as f64, AtMost(0.0), &from);
        let diag = diag.passed()?;
        let results = Vec::from_iter(&diag.report.tests);
        self.print_power(
            "burn-in",
            &results,
            diag.metric(Test::Power, "power_limit_w")?,
        )?;

        let peaks = diag
            .resident
            .chunks(diag.resident.len().div_ceil(8).max(1))
            .filter_map(|part| part.iter().max());
        let peaks = Vec::from_iter(peaks.copied());
        let most = peaks.iter().max().copied().unwrap_or(0);
        self.table.print(
            "burn-in, host MiB",
            most as f64,
            AtMost(2048.0),
            &format!("by eighths {peaks:?}"),
        );
        let growth = diag.growth_within_tests();
        let worst = growth.iter().map(|&(_, mib)| mib).max();
        let each = Vec::from_iter(growth.iter().map(|(test, mib)| format!("{test} {mib}")));
        self.table.print(
            "burn-in, host MiB gained within a test",
            worst.context("no test ran long enough to show growth")? as f64,
            AtMost(8.0),
            &each.join(", "),
        );
        self.burn_in = Some(diag);
        Ok(())
    }

    /// The median over time, since each test's samples have their own spacing.
    fn print_power(&mut self, name: &str, results: &[&TestResult], limit: f64) -> Result<()> {
        let intervals = results.iter().flat_map(|result| result.series.windows(2));
        let mut powers = Vec::from_iter(
            intervals
                .filter_map(|pair| Some((pair[1].power_w?, pair[1].seconds - pair[0].seconds))),
        );
        powers.sort_by(|one, other| one.0.total_cmp(&other.0));
        let mut left = powers.iter().map(|(_, seconds)| seconds).sum::<f64>() / 2.0;
        let middle = powers.iter().find(|(_, seconds)| {
            left -= seconds;
            left <= 0.0
        });
        let median = middle.context("no power readings")?.0;
        self.table.print(
            &format!("{name}, median power / limit"),
            median / limit,
            AtLeast(0.97),
            &format!("{median:.0} / {limit:.0} W"),
        );
        Ok(())
    }

    /// From the burn-in, or else from a run of its own.
    fn long_result(&self, test: Test) -> Result<TestResult> {
        match &self.burn_in {
            Some(diag) => diag.result(test).cloned(),
            None => self
                .diag(&[test.word(), "--duration", "10s"])?
                .result(test)
                .cloned(),
        }
    }

    fn power(&mut self) -> Result<()> {
        let result = self.long_result(Test::Power)?;
        let limit = result
            .metrics
            .get("power_limit_w")
            .context("no power limit")?;
        self.print_power("power", &[&result], *limit)
    }

    fn gpu_burn(&mut self) -> Result<()> {
        let theirs = reference::gpu_burn(
            self.arguments
                .gpu_burn
                .as_deref()
                .context("no --gpu-burn")?,
        )?;
        let ours = *self
            .long_result(Test::GemmFp64)?
            .metrics
            .get("tflops")
            .context("no rate")?;
        self.table.print(
            "gemm-fp64 / gpu_burn -d",
            ours / theirs,
            AtLeast(1.0),
            &format!("{ours:.1} / {theirs:.1} TFLOP/s"),
        );
        Ok(())
    }
}
