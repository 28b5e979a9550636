//! Axes and lines in SVG.

use maud::{Markup, html};

const LEFT: f64 = 46.0;
const RIGHT: f64 = 16.0;
const TOP: f64 = 8.0;
const BELOW_NUMBERS: f64 = 22.0;
const BELOW_NONE: f64 = 6.0;

pub(super) struct Axis {
    low: f64,
    high: f64,
    ticks: Vec<(f64, String)>,
}

impl Axis {
    /// From a round number to a round number, in about `steps` steps, and at least `span` long.
    pub(super) fn around(values: impl IntoIterator<Item = f64>, span: f64, steps: u32) -> Self {
        let (low, high) = extremes(values);
        let slack = (span - (high - low)).max(0.0) / 2.0;
        let low = (low - slack).max(low.min(0.0));
        let high = (high + slack).max(low + span);
        let step = round_step((high - low) / f64::from(steps));
        let (low, high) = ((low / step).floor() * step, (high / step).ceil() * step);
        Self::stepped(low, high, step)
    }

    /// Exactly from `low` to `high`, with a number at each multiple of `step`.
    pub(super) fn stepped(low: f64, high: f64, step: f64) -> Self {
        let decimals = (-step.log10().floor()).clamp(0.0, 9.0) as usize;
        let first = (low / step - 1e-6).ceil();
        let values = (0..20).map(|count| (first + f64::from(count)) * step + 0.0);
        let ticks = values.take_while(|&value| value <= high + step * 1e-6);
        let ticks = ticks.map(|value| (value, format!("{value:.decimals$}")));
        Self::marked(low, high, ticks.collect())
    }

    pub(super) fn marked(low: f64, high: f64, ticks: Vec<(f64, String)>) -> Self {
        Self { low, high, ticks }
    }

    pub(super) fn range(&self) -> (f64, f64) {
        (self.low, self.high)
    }

    /// How far along `value` lies, from 0 to 1.
    fn share(&self, value: f64) -> f64 {
        let share = (value - self.low) / (self.high - self.low);
        if share.is_nan() {
            0.0
        } else {
            share.clamp(0.0, 1.0)
        }
    }
}

/// The least and the greatest, or zeros.
pub(super) fn extremes(values: impl IntoIterator<Item = f64>) -> (f64, f64) {
    let pairs = values.into_iter().map(|value| (value, value));
    (pairs.reduce(|all, next| (all.0.min(next.0), all.1.max(next.1)))).unwrap_or_default()
}

/// The least of 1, 2 or 5 times a power of ten that is not below `rough`.
pub(super) fn round_step(rough: f64) -> f64 {
    let power = 10_f64.powf(rough.max(1e-9).log10().floor());
    let mut steps = [1.0, 2.0, 5.0].into_iter().map(|factor| factor * power);
    steps.find(|&step| step >= rough).unwrap_or(10.0 * power)
}

pub(super) struct Plot {
    pub width: f64,
    pub height: f64,
    pub x: Axis,
    pub y: Axis,
}

impl Plot {
    pub(super) fn x(&self, value: f64) -> f64 {
        tenths(LEFT + self.x.share(value) * (self.width - LEFT - RIGHT))
    }

    pub(super) fn y(&self, value: f64) -> f64 {
        tenths(self.bottom() - self.y.share(value) * (self.bottom() - TOP))
    }

    pub(super) fn bottom(&self) -> f64 {
        match self.x.ticks.is_empty() {
            true => self.height - BELOW_NONE,
            false => self.height - BELOW_NUMBERS,
        }
    }

    /// A line through each run of points. A run of one point shows as a dot.
    pub(super) fn line(&self, runs: &[Vec<(f64, f64)>], colour: &str, name: &str) -> Markup {
        let mut path = String::new();
        for run in runs.iter().filter(|run| !run.is_empty()) {
            let points = run
                .iter()
                .map(|&(x, y)| format!("{} {}", self.x(x), self.y(y)));
            path += &format!("M{}h0", points.collect::<Vec<_>>().join(" "));
        }
        html! { path.line.(colour) d=(path) { title { (name) } } }
    }

    /// A box from the bottom up to `y`.
    pub(super) fn bar(&self, class: &str, (from, to): (f64, f64), y: f64, name: &str) -> Markup {
        html! {
            rect.(class) x=(self.x(from)) width=(tenths(self.x(to) - self.x(from)))
                y=(self.y(y)) height=(tenths(self.bottom() - self.y(y))) { title { (name) } }
        }
    }

    pub(super) fn upright(&self, class: &str, x: f64) -> Markup {
        html! { line.(class) x1=(self.x(x)) x2=(self.x(x)) y1=(TOP) y2=(self.bottom()) {} }
    }

    /// The grid and its numbers, between what lies `behind` and the `marks`.
    pub(super) fn draw(&self, name: &str, behind: &Markup, marks: &Markup) -> Markup {
        let (left, right) = (self.x(self.x.low), self.x(self.x.high));
        html! {
            svg role="img" aria-label=(name) viewBox={ "0 0 " (self.width) " " (self.height) } {
                (behind)
                @for (value, number) in &self.y.ticks {
                    @let y = self.y(*value);
                    line.grid x1=(left) x2=(right) y1=(y) y2=(y) {}
                    text.end x=(LEFT - 6.0) y=(y) dy="4" { (number) }
                }
                @for (value, number) in &self.x.ticks {
                    @let x = self.x(*value);
                    line.tick x1=(x) x2=(x) y1=(self.bottom()) y2=(self.bottom() + 4.0) {}
                    text.middle x=(x) y=(self.bottom() + 16.0) { (number) }
                }
                (marks)
            }
        }
    }
}

fn tenths(value: f64) -> f64 {
    (value * 10.0).round() / 10.0
}

#[cfg(test)]
mod tests {
    use super::*;

    fn numbers(values: &[f64], span: f64) -> String {
        let ticks = Axis::around(values.iter().copied(), span, 4).ticks;
        Vec::from_iter(ticks.into_iter().map(|(_, number)| number)).join(" ")
    }

    #[test]
    fn an_axis_has_round_numbers_and_does_not_magnify_noise() {
        assert_eq!(numbers(&[118.0, 699.0], 1.0), "0 200 400 600 800");
        assert_eq!(numbers(&[41.0, 41.0], 20.0), "30 35 40 45 50 55");
        assert_eq!(numbers(&[0.0, 0.031], 0.0), "0.00 0.01 0.02 0.03 0.04");
        assert_eq!(numbers(&[1.0], 20.0), "0 5 10 15 20");
    }
}
