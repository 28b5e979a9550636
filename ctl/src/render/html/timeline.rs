//! Temperature, power, clock and rate over time, with a line for each GPU.
//!
//! GPUs start a test at different moments, and a daemon's results come from different days. So the
//! tests are laid end to end, and each is as long as its longest run.

use std::collections::BTreeMap;

use gpunode_core::{
    catalogue::Test,
    run::{Sample, TestResult},
};
use maud::{Markup, html};

use super::{
    plot::{Axis, Plot, extremes, round_step},
    short_name,
    unit::{Unit, legend},
};

const WIDTH: f64 = 1080.0;
const HEIGHT: f64 = 96.0;
const LETTER_WIDTH: f64 = 6.5;

/// One test's stretch of the time axis.
struct Band<'a> {
    test: Test,
    /// How often the test had run before.
    round: usize,
    start: f64,
    seconds: f64,
    /// Each run, with its unit's place.
    runs: Vec<(usize, &'a TestResult)>,
    /// Rates of different tests share a chart only as a percentage of this.
    median_rate: Option<f64>,
}

struct Measure {
    title: &'static str,
    /// The shortest axis, which keeps noise from looking like an event.
    span: f64,
    value: fn(&Sample, &Band<'_>) -> Option<f64>,
}

const MEASURES: [Measure; 4] = [
    Measure {
        title: "Temperature, °C",
        span: 20.0,
        value: |sample, _| sample.temperature_c.map(f64::from),
    },
    Measure {
        title: "Power, W",
        span: 50.0,
        value: |sample, _| sample.power_w,
    },
    Measure {
        title: "SM clock, MHz",
        span: 200.0,
        value: |sample, _| sample.sm_clock_mhz.map(f64::from),
    },
    Measure {
        title: "Verified rate, % of the test's median on this node",
        span: 20.0,
        value: |sample, band| Some(100.0 * sample.rate? / band.median_rate?),
    },
];

pub(super) fn section(units: &[Unit<'_>]) -> Markup {
    let has_series = |unit: &&Unit<'_>| unit.results.iter().any(|result| !result.series.is_empty());
    let units = Vec::from_iter(units.iter().filter(has_series));
    let bands = bands(&units);
    let Some(seconds) = bands.last().map(|last| last.start + last.seconds) else {
        return html! {};
    };
    let (unit_seconds, unit_name) = match seconds {
        ..300.0 => (1.0, "Seconds"),
        ..18_000.0 => (60.0, "Minutes"),
        _ => (3600.0, "Hours"),
    };
    let shown = Vec::from_iter(
        MEASURES
            .iter()
            .filter(|measure| measure.values(&bands).next().is_some()),
    );
    let chart = |place: usize, measure: &Measure| {
        let length = seconds / unit_seconds;
        let is_last = place + 1 == shown.len();
        let plot = Plot {
            width: WIDTH,
            height: HEIGHT + if is_last { 16.0 } else { 0.0 },
            x: match is_last {
                true => Axis::stepped(0.0, length, round_step(length / 12.0)),
                false => Axis::marked(0.0, length, Vec::new()),
            },
            y: Axis::around(measure.values(&bands), measure.span, 4),
        };
        measure.chart(&plot, &units, &bands, unit_seconds)
    };
    html! {
        @if !shown.is_empty() {
            h2 { "Under load" }
            (legend(&units))
            .scroll { .timeline {
                (names(&bands, seconds))
                @for (place, measure) in shown.iter().enumerate() {
                    figure { figcaption { (measure.title) } (chart(place, measure)) }
                }
                p.axis { (unit_name) ", with the tests laid end to end" }
            } }
        }
    }
}

fn bands<'a>(units: &[&Unit<'a>]) -> Vec<Band<'a>> {
    let mut bands: Vec<Band<'a>> = Vec::new();
    for (place, unit) in units.iter().enumerate() {
        let mut rounds = BTreeMap::new();
        for &result in unit
            .results
            .iter()
            .filter(|result| !result.series.is_empty())
        {
            let round = *rounds
                .entry(result.name)
                .and_modify(|round| *round += 1)
                .or_insert(0);
            match (bands.iter_mut()).find(|band| (band.test, band.round) == (result.name, round)) {
                Some(band) => band.runs.push((place, result)),
                None => bands.push(Band {
                    test: result.name,
                    round,
                    start: 0.0,
                    seconds: 0.0,
                    runs: vec![(place, result)],
                    median_rate: None,
                }),
            }
        }
    }
    let mut start = 0.0;
    for band in &mut bands {
        let samples = || band.runs.iter().flat_map(|(_, result)| &result.series);
        let lengths = band.runs.iter().map(|(_, result)| result.seconds);
        let seconds = extremes(samples().map(|sample| sample.seconds).chain(lengths)).1;
        let mut rates = Vec::from_iter(samples().filter_map(|sample| sample.rate));
        rates.sort_by(f64::total_cmp);
        band.median_rate = rates
            .get(rates.len() / 2)
            .copied()
            .filter(|&rate| rate > 0.0);
        (band.start, band.seconds) = (start, seconds.max(0.0));
        start += band.seconds;
    }
    bands
}

/// Each test's name above its band, where it fits. Every band also has it as a tooltip.
fn names(bands: &[Band<'_>], seconds: f64) -> Markup {
    let plot = Plot {
        width: WIDTH,
        height: 18.0,
        x: Axis::marked(0.0, seconds, Vec::new()),
        y: Axis::marked(0.0, 1.0, Vec::new()),
    };
    let name = |band: &Band<'_>| {
        let room = plot.x(band.start + band.seconds) - plot.x(band.start);
        Some(short_name(&band.test).to_owned())
            .filter(|name| name.len() as f64 * LETTER_WIDTH < room)
    };
    let marks = html! {
        @for band in bands {
            @if let Some(name) = name(band) {
                text.middle.test x=(plot.x(band.start + band.seconds / 2.0)) y="13" { (name) }
            }
        }
    };
    plot.draw("The tests", &html! {}, &marks)
}

impl Band<'_> {
    fn name(&self) -> String {
        match self.median_rate.zip(self.test.entry().rate) {
            Some((rate, metric)) => format!("{}, median {}", self.test, metric.show(rate)),
            None => self.test.to_string(),
        }
    }
}

impl Measure {
    fn values<'a>(&'a self, bands: &'a [Band<'_>]) -> impl Iterator<Item = f64> + 'a {
        bands.iter().flat_map(|band| {
            let samples = band.runs.iter().flat_map(|(_, result)| &result.series);
            samples.filter_map(|sample| (self.value)(sample, band))
        })
    }

    fn chart(
        &self,
        plot: &Plot,
        units: &[&Unit<'_>],
        bands: &[Band<'_>],
        unit_seconds: f64,
    ) -> Markup {
        let mut lines = vec![Vec::new(); units.len()];
        for band in bands {
            let point = |sample: &Sample| {
                Some((
                    (band.start + sample.seconds) / unit_seconds,
                    (self.value)(sample, band)?,
                ))
            };
            for (place, result) in &band.runs {
                lines[*place].push(result.series.iter().filter_map(point).collect());
            }
        }
        let behind = html! {
            @for (band, shade) in bands.iter().zip(["shaded", "clear"].iter().cycle()) {
                @let stretch = (band.start / unit_seconds, (band.start + band.seconds) / unit_seconds);
                (plot.bar(shade, stretch, f64::MAX, &band.name()))
            }
        };
        let marks = html! {
            @for (unit, runs) in units.iter().zip(&lines) { (plot.line(runs, &unit.colour, &unit.name)) }
        };
        plot.draw(self.title, &behind, &marks)
    }
}
