//! A report in Prometheus's text format.

use crate::report::Report;

pub fn render(_report: &Report) -> String {
    String::new()
}
