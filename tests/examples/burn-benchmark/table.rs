//! Prints each figure beside its target.

use anyhow::Result;

pub(crate) enum Target {
    AtLeast(f64),
    AtMost(f64),
}

pub(crate) struct Table {
    pub missed: usize,
}

impl Table {
    pub(crate) fn new() -> Self {
        println!("{:<40} {:>9} {:>9}         from", "", "figure", "target");
        Self { missed: 0 }
    }

    pub(crate) fn note_failure(&mut self, name: &str, measured: Result<()>) {
        if let Err(error) = measured {
            self.missed += 1;
            println!("{name:<40} NOT MEASURED: {error:#}");
        }
    }

    pub(crate) fn print(&mut self, name: &str, figure: f64, target: Target, from: &str) {
        let (met, target) = match target {
            Target::AtLeast(least) => (figure >= least, format!(">= {least}")),
            Target::AtMost(most) => (figure <= most, format!("<= {most}")),
        };
        self.missed += usize::from(!met);
        let verdict = if met { "met" } else { "MISSED" };
        println!("{name:<40} {figure:>9.3} {target:>9} {verdict:<7} {from}");
    }
}
