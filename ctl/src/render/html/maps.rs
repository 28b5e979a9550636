//! The sweep's curve, the map of SMs and the shmoo's grid.

use std::{collections::BTreeSet, iter::once};

use gpunode_core::{
    burn::{ShmooPoint, SmMap, SweepPoint},
    catalogue::Test,
    evidence::Evidence,
    finding::Outcome,
    fleet::significant,
    run::TestResult,
    text::counted,
};
use maud::{Markup, html};
use serde::Deserialize;

use super::{
    plot::{Axis, Plot, extremes},
    table,
    unit::{Unit, alike, legend},
};

/// The evidence that this module draws, which needs no listing as text.
pub(super) const DRAWN: [Evidence; 3] = [Evidence::Sweep, Evidence::Sms, Evidence::Shmoo];

fn evidence<'a, T: Deserialize<'a>>(result: &'a TestResult, name: Evidence) -> Option<T> {
    T::deserialize(result.evidence.get(name.word())?).ok()
}

pub(super) fn sweep(units: &[Unit<'_>]) -> Markup {
    // The logarithm of the order of the square product that is as much work.
    let size = |point: &SweepPoint| (point.shape.operations() / 2.0).max(1.0).log2() / 3.0;
    let curve = |unit: &Unit<'_>| {
        let mut results = unit.results.iter().rev();
        let mut points: Vec<SweepPoint> =
            results.find_map(|result| evidence(result, Evidence::Sweep))?;
        points.sort_by(|a, b| size(a).total_cmp(&size(b)));
        Some(points).filter(|points| !points.is_empty())
    };
    let (units, curves): (Vec<_>, Vec<_>) =
        (units.iter().filter_map(|unit| Some((unit, curve(unit)?)))).unzip();
    if curves.is_empty() {
        return html! {};
    }
    let points = || curves.iter().flatten();
    let (low, high) = extremes(points().map(size));
    let (low, high) = (low.floor(), high.max(low.floor() + 1.0));
    let order = |power: i32| (f64::from(power), 2_f64.powi(power).to_string());
    let plot = Plot {
        width: 520.0,
        height: 190.0,
        x: Axis::marked(low, high, (low as i32..=high as i32).map(order).collect()),
        y: Axis::around(points().map(|point| point.tflops).chain([0.0]), 0.0, 4),
    };
    let has_odd_side =
        |SweepPoint { shape, .. }: &SweepPoint| (shape.m | shape.n | shape.k) % 2 == 1;
    let marks = html! {
        @for (unit, curve) in units.iter().zip(&curves) {
            // cuBLAS has slower kernels for odd sides, and one line through both would be a saw.
            @for (is_odd, style) in [(false, ""), (true, "dashed")] {
                @let points = curve.iter().filter(|point| has_odd_side(point) == is_odd);
                @let run = Vec::from_iter(points.map(|point| (size(point), point.tflops)));
                g.(style) { (plot.line(&[run], &unit.colour, &unit.name)) }
            }
            @for point in curve {
                circle.(unit.colour) cx=(plot.x(size(point))) cy=(plot.y(point.tflops)) r="2.5" {
                    title { (unit.name) ", " (point.shape) ": " (significant(point.tflops)) " TFLOP/s" }
                }
            }
        }
    };
    html! {
        section {
            h2 { "FP64 rate against size" }
            (legend(&units))
            figure { figcaption { "TFLOP/s; dashed for shapes with an odd side" } (plot.draw("FP64 rate against size", &html! {}, &marks)) }
            p.axis { "Order of a square product of the same work" }
        }
    }
}

pub(super) fn sms(units: &[Unit<'_>]) -> Markup {
    let of_sm_test = |result: &TestResult| {
        let map: SmMap = evidence(result, Evidence::Sms).filter(|_| result.name == Test::Sm)?;
        Some((result.outcome, map))
    };
    let maps = alike(units, of_sm_test);
    html! {
        @if !maps.is_empty() {
            section {
                h2 { "SMs" }
                @for (names, (outcome, map)) in &maps { (sm_map(names, *outcome, map)) }
            }
        }
    }
}

fn sm_map(names: &str, outcome: Outcome, map: &SmMap) -> Markup {
    let faulty = BTreeSet::from_iter(map.faulty.iter().map(|fault| fault.sm));
    let all = BTreeSet::from_iter(map.seen.iter().chain(&faulty));
    let wrong_units = |sm: u32| {
        let own = map.faulty.iter().filter(|fault| fault.sm == sm);
        Vec::from_iter(own.map(|fault| fault.unit.as_str())).join(", ")
    };
    // A test that ended early or missed an SM vouches for none.
    let is_whole = matches!(outcome, Outcome::Pass | Outcome::Warn) || !faulty.is_empty();
    html! {
        figure {
            figcaption {
                (names) ": " (counted(all.len(), "SM")) " answered"
                @for &sm in &faulty { "; " b.wrong { "SM " (sm) " is wrong in " (wrong_units(sm)) } }
                @if !is_whole { ", but the test's outcome is " b { (outcome) } }
                @else if faulty.is_empty() { ", none wrongly" }
            }
            .sms {
                @for sm in all {
                    span.(if faulty.contains(sm) { "fail" } else if is_whole { "pass" } else { "skipped" }) { (sm) }
                }
            }
        }
    }
}

pub(super) fn shmoo(units: &[Unit<'_>]) -> Markup {
    let grids = alike(units, |result| {
        Some(ShmooPoint::all_in(result)).filter(|points| !points.is_empty())
    });
    html! {
        @if !grids.is_empty() {
            h2 { "Stability across clocks" }
            @for (names, points) in &grids {
                figure.matrix {
                    figcaption { (names) ": outcome and TFLOP/s at each pair of clocks, in MHz" }
                    (shmoo_grid(points))
                }
            }
        }
    }
}

fn shmoo_grid(points: &[ShmooPoint]) -> Markup {
    let sm_clocks = BTreeSet::from_iter(points.iter().map(|point| point.sm_mhz));
    let titles = once(String::new()).chain(sm_clocks.iter().map(|mhz| format!("SM {mhz}")));
    let rows = html! {
        @for row in points.chunk_by(|one, next| one.memory_mhz == next.memory_mhz) {
            tr {
                th { "memory " (row[0].memory_mhz) }
                @for &mhz in &sm_clocks {
                    @if let Some(point) = row.iter().find(|point| point.sm_mhz == mhz) {
                        td.(point.outcome.word()) {
                            (point.outcome)
                            @if let Some(rate) = point.tflops { " " small { (significant(rate)) } }
                        }
                    } @else { td { "-" } }
                }
            }
        }
    };
    table(&Vec::from_iter(titles), &rows)
}
