//! Runs a scheduler's commands.

use anyhow::{Context as _, Result, bail, ensure};
use gpunode_core::scheduler::is_node_name;

use crate::{Context, Stop, os::command};

/// The variables by which the commands find their cluster.
const INHERITED: &[&str] = &["SLURM_CONF", "PBS_CONF", "LSF_", "SGE_"];
/// These make the output fit for parsing.
const FORMATS: [(&str, &str); 2] = [("SLURM_TIME_FORMAT", "%s"), ("SGE_LONG_QNAMES", "200")];

pub(super) struct Commands<'a>(pub &'a Context);

impl Commands<'_> {
    /// What `program` prints, if it succeeds.
    pub(super) fn run(&self, program: &str, arguments: &[&str]) -> Result<String> {
        let settings = &self.0.config.scheduler;
        let inherited = std::env::vars_os().filter(|(name, _)| {
            INHERITED
                .iter()
                .any(|start| name.as_encoded_bytes().starts_with(start.as_bytes()))
        });
        let mut command =
            command::clean(settings.bin_dir.clone().unwrap_or_default().join(program));
        command
            .args(arguments)
            .envs(inherited)
            .envs(&settings.environment)
            .envs(FORMATS);
        let limit = settings.command_timeout;
        let finished = command::run(&mut command, limit.0, &Stop::default())
            .with_context(|| format!("cannot run {program} (is scheduler.bin-dir right?)"))?;
        match finished.status {
            Some(status) if status.success() => Ok(finished.stdout),
            Some(_) => bail!("{program} failed: {} {}", finished.stderr, finished.stdout),
            None => bail!("{program} gave no answer for {limit}"),
        }
    }

    /// Runs `program`, and gives its output to `parse`.
    pub(super) fn ask<T>(
        &self,
        program: &str,
        arguments: &[&str],
        parse: impl FnOnce(&str) -> Option<T>,
    ) -> Result<T> {
        let output = self.run(program, arguments)?;
        parse(&output).with_context(|| format!("{program} did not describe this node: {output:?}"))
    }

    pub(super) fn node(&self) -> Result<String> {
        let name = super::node_name(self.0)?;
        ensure!(
            is_node_name(&name),
            "{name:?} is no node name; set scheduler.node-name"
        );
        Ok(name)
    }
}
