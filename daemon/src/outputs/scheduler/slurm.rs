//! Slurm, and the notes that its hooks leave for the daemon.

use std::{cell::OnceCell, collections::BTreeSet, fs, io, path::PathBuf};

use anyhow::{Result, bail};
use gpunode_core::{
    config::Paths,
    scheduler::{NodeState, Refusal, is_node_name, output},
};

use super::{Commands, Driver};
use crate::os::{
    clock,
    files::{self, make_folder},
};

/// It outlives a reboot, as the drain that it explains does.
fn refusal_file(paths: &Paths) -> PathBuf {
    paths.state_dir.join("prolog-refused")
}

fn name_file(paths: &Paths) -> PathBuf {
    paths.runtime_dir.join("slurm-node-name")
}

pub(crate) fn note_refusal(paths: &Paths) -> io::Result<()> {
    make_folder(&paths.state_dir)?;
    // Its time is all that counts, and an empty file needs no room on a full disk.
    let now = clock::now().wall.try_into().map_err(io::Error::other)?;
    fs::File::create(refusal_file(paths))?.set_modified(now)
}

pub(super) fn last_refusal(paths: &Paths) -> Option<Refusal> {
    let modified = fs::metadata(refusal_file(paths)).ok()?.modified().ok()?;
    modified.try_into().ok().map(Refusal)
}

/// Passes on the name that slurmd gives its hooks. Only it knows what `slurmd -N` said.
pub(crate) fn note_node_name(paths: &Paths) -> io::Result<()> {
    match std::env::var("SLURMD_NODENAME") {
        Ok(name) if noted_node_name(paths).as_ref() != Some(&name) => {
            make_folder(&paths.runtime_dir)?;
            files::publish(&name_file(paths), name.as_bytes())
        }
        _ => Ok(()),
    }
}

fn noted_node_name(paths: &Paths) -> Option<String> {
    fs::read_to_string(name_file(paths))
        .ok()
        .filter(|name| is_node_name(name))
}

pub(super) struct Slurm<'a> {
    commands: Commands<'a>,
    /// Found once, so that a change goes to the node that was read.
    node: OnceCell<String>,
}

impl<'a> Slurm<'a> {
    pub(super) fn new(commands: Commands<'a>) -> Self {
        Self {
            commands,
            node: OnceCell::new(),
        }
    }

    fn paths(&self) -> &Paths {
        &self.commands.0.config.paths
    }

    fn node(&self) -> Result<&str> {
        if let Some(node) = self.node.get() {
            return Ok(node);
        }
        let found = self.find_node()?;
        Ok(self.node.get_or_init(|| found))
    }

    fn find_node(&self) -> Result<String> {
        if self.commands.0.config.scheduler.node_name.is_some() {
            return self.commands.node();
        }
        if let Some(name) = noted_node_name(self.paths()) {
            return Ok(name);
        }
        let host = self.commands.node()?;
        // This reads slurm.conf, which knows nothing of a dynamic node.
        let aliases = self
            .commands
            .run("scontrol", &["show", "aliases", &host])
            .unwrap_or_default();
        match aliases.split_whitespace().collect::<Vec<_>>()[..] {
            [name] if is_node_name(name) => Ok(name.to_owned()),
            [_, _, ..] => bail!("{host} has several Slurm nodes; set scheduler.node-name"),
            _ => Ok(host),
        }
    }

    fn update(&self, changes: &[&str]) -> Result<()> {
        let node = format!("NodeName={}", self.node()?);
        self.commands
            .run("scontrol", &[&["update", &node], changes].concat())?;
        Ok(())
    }
}

impl Driver for Slurm<'_> {
    fn read(&self) -> Result<NodeState> {
        let node = self.node()?;
        let parse = |shown: &str| output::slurm_node(shown, node);
        self.commands
            .ask("scontrol", &["show", "node", node], parse)
    }

    fn drain(&self, reason: &str) -> Result<()> {
        self.update(&["State=DRAIN", &format!("Reason={reason}")])
    }

    /// RESUME would also revive a node that is DOWN.
    fn undrain(&self) -> Result<()> {
        self.update(&["State=UNDRAIN"])
    }

    /// A node whose jobs are suspended shows as idle, so its state is not enough.
    fn jobs(&self, _node: &NodeState) -> Result<Option<BTreeSet<String>>> {
        let arguments = [
            "--noheader",
            "--all",
            "--format=%A",
            "--nodelist",
            self.node()?,
        ];
        let ids = self.commands.run("squeue", &arguments)?;
        Ok(Some(ids.split_whitespace().map(str::to_owned).collect()))
    }

    fn refusal(&self, node: &NodeState) -> Option<Refusal> {
        let refusal = last_refusal(self.paths())?;
        if refusal.is_spent(node.hold, clock::now().wall) {
            let _ = files::remove(&refusal_file(self.paths()));
        }
        Some(refusal)
    }
}
