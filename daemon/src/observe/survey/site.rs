//! Runs a site's own checks, all at once.

use std::thread::{Scope, ScopedJoinHandle};

use gpunode_core::{
    rules::{SiteCheck, survey::SiteAnswer},
    text::shorten,
};

use crate::{Context, Stop, os::command};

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
    let shell = |options: &str| {
        let mut shell = command::clean("/bin/sh");
        command::run(shell.args([options, &check.command]), check.timeout.0, stop)
            .map_err(|error| format!("cannot run /bin/sh: {error}"))
    };
    let finished = shell("-c")?;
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
    // The shell's status for a syntax error is Nagios's for "critical"; a typo must not drain.
    if code == 2 && !shell("-nc")?.succeeded() {
        return Err(format!("the command is not valid: {line}"));
    }
    Ok((code, line))
}
