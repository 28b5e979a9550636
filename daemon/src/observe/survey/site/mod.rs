//! Runs a site's own checks, all at once.

mod obstacle;
mod words;

use std::thread::{Scope, ScopedJoinHandle};

use gpunode_core::{
    rules::{SiteCheck, survey::SiteAnswer},
    text::shorten,
};

use crate::{Context, Stop, os::command};
pub use obstacle::{Obstacle, obstacle};

const SHELL: &str = "/bin/sh";
/// How dash, Python, gawk and Perl say that they cannot read a script, wherever it is called.
const COMPLAINTS: [&str; 5] = [
    ": .: cannot open ",
    ": Syntax error: ",
    ": can't open file '",
    "cannot open source file",
    "Can't open perl script",
];

pub(super) fn start<'scope>(
    scope: &'scope Scope<'scope, '_>,
    context: &'scope Context,
    names: &[String],
    stop: &'scope Stop,
) -> Vec<ScopedJoinHandle<'scope, (String, SiteAnswer)>> {
    let checks = context.config.monitor.site_checks.iter();
    checks
        .filter(|(name, _)| names.contains(name))
        .map(|(name, check)| scope.spawn(move || (name.clone(), run(check, stop))))
        .collect()
}

fn run(check: &SiteCheck, stop: &Stop) -> SiteAnswer {
    let mut shell = command::clean(SHELL);
    let finished = command::run(shell.args(["-c", &check.command]), check.timeout.0, stop)
        .map_err(|error| format!("cannot run {SHELL}: {error}"))?;
    let status = finished
        .status
        .ok_or_else(|| format!("no answer within {}", check.timeout))?;
    let code = status.code().ok_or_else(|| format!("ended by {status}"))?;
    let mut lines = finished.stdout.lines().chain(finished.stderr.lines());
    let line = shorten(
        lines
            .find(|line| !line.trim().is_empty())
            .unwrap_or_default(),
        1000,
    );
    // A shell or interpreter that cannot open or parse its script exits 2, which is Nagios's
    // "critical". In a pipeline, only its complaint is left.
    let is_clean_pass = code == 0 && finished.stderr.is_empty();
    if !is_clean_pass && let Some(obstacle) = obstacle(check, stop) {
        return Err(obstacle.to_string());
    }
    let complains = |line: &&str| COMPLAINTS.iter().any(|complaint| line.contains(complaint));
    match finished.stderr.lines().find(complains) {
        Some(complaint) if code != 0 && finished.stdout.is_empty() => Err(shorten(complaint, 300)),
        _ => Ok((code, line)),
    }
}
