//! Loads the modules and puts the device nodes right, as an X server would have.

use std::{
    fs::{self, Permissions},
    io,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
};

use anyhow::{Result, ensure};
use gpunode_core::rules::devices::{DeviceFile, NodeState, Repair, Role};
use serde::Serialize;

use super::{driver::driver_files, host};
use crate::platform::Platform;

/// What `devices` did, or in a dry run would do.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize)]
pub struct Repairs {
    /// How many nodes the driver calls for.
    pub nodes: usize,
    pub changes: Vec<String>,
    /// Why something was left as it is, to no harm.
    pub notes: Vec<String>,
    /// What is still wrong.
    pub problems: Vec<String>,
}

/// With `root`, it works on the `proc`, `sys` and `dev` in that folder, and loads no module.
pub fn repair(platform: &dyn Platform, root: Option<&Path>, dry_run: bool) -> Result<Repairs> {
    let mut mender = Mender {
        platform,
        root: root.unwrap_or(platform.root()),
        dry_run,
        repairs: Repairs::default(),
    };
    ensure!(
        mender.root.join("proc").is_dir(),
        "{} holds no proc folder",
        mender.root.display()
    );
    if mender.is_loaded("nvidia") || mender.has_gpus_for_driver() {
        if root.is_none() {
            mender.load_modules();
        }
        mender.mend_nodes(root.is_none() && dry_run);
    } else {
        let note = "this machine has no NVIDIA GPU for the driver to take";
        mender.repairs.notes.push(note.into());
    }
    Ok(mender.repairs)
}

struct Mender<'a> {
    platform: &'a dyn Platform,
    root: &'a Path,
    dry_run: bool,
    repairs: Repairs,
}

impl Mender<'_> {
    fn is_loaded(&self, module: &str) -> bool {
        let state = format!("sys/module/{}/initstate", module.replace('-', "_"));
        // A container may have no /sys/module.
        self.root.join(state).exists() || self.root.join("proc/driver").join(module).exists()
    }

    fn has_gpus_for_driver(&self) -> bool {
        let bus = host::bus(self.root);
        bus.gpus.values().any(|card| !card.is_passed_through())
    }

    fn load_modules(&mut self) {
        for module in ["nvidia", "nvidia-uvm"] {
            if !self.is_loaded(module) && self.repairs.problems.is_empty() {
                let platform = self.platform;
                self.attempt(format!("load module {module}"), || {
                    platform.load_module(module).map_err(io::Error::other)
                });
            }
        }
    }

    /// `loads_pending`: a real run would have loaded the modules by now.
    fn mend_nodes(&mut self, loads_pending: bool) {
        let files = driver_files(self.platform, self.root);
        self.repairs.nodes = files.nodes.len();
        let absent = [
            (Role::Control, "nvidia"),
            (Role::UnifiedMemory, "nvidia-uvm"),
        ]
        .into_iter()
        .find(|(role, _)| !files.has(*role));
        if let Some((_, module)) = absent.filter(|_| self.repairs.problems.is_empty()) {
            let repairs = &mut self.repairs;
            let list = if loads_pending {
                &mut repairs.notes
            } else {
                &mut repairs.problems
            };
            list.push(format!(
                "module {module} is not loaded, so its nodes' numbers are unknown"
            ));
        }
        for node in &files.nodes {
            if self.mend_node(node) && !node.linked {
                let (link, target) = node.wanted.link();
                let path = self.root.join(link.trim_start_matches('/'));
                self.attempt(format!("link {link} to {target}"), || {
                    make_link(&path, &target)
                });
            }
        }
    }

    /// Whether the node is right now.
    fn mend_node(&mut self, node: &NodeState) -> bool {
        let (name, file) = (&node.wanted.path, node.wanted.file);
        let Some(repair) = node.repair() else {
            return true;
        };
        if !node.wanted.managed {
            let repairs = &mut self.repairs;
            let list = match node.wanted.is_essential() {
                true => &mut repairs.problems,
                false => &mut repairs.notes,
            };
            list.push(format!(
                "{name} is missing or wrong, but the driver's ModifyDeviceFiles=0 leaves it to you"
            ));
            return false;
        }
        let verb = match repair {
            Repair::Create => "create",
            Repair::Replace => "replace",
            Repair::SetOwner => "correct",
        };
        let DeviceFile {
            major,
            minor,
            uid,
            gid,
            mode,
        } = file;
        let (platform, path) = (self.platform, self.root.join(name.trim_start_matches('/')));
        self.attempt(
            format!("{verb} {name} (device {major}:{minor}, owner {uid}:{gid}, mode {mode:04o})"),
            || match repair {
                Repair::SetOwner => platform.set_device_owner(&path, file),
                Repair::Create | Repair::Replace => put_in_place(&path, |draft| {
                    platform.make_device(draft, file)?;
                    platform.set_device_owner(draft, file)
                }),
            },
        )
    }

    fn attempt(&mut self, change: String, apply: impl FnOnce() -> io::Result<()>) -> bool {
        let outcome = if self.dry_run { Ok(()) } else { apply() };
        match &outcome {
            Ok(()) => self.repairs.changes.push(change),
            Err(error) => self
                .repairs
                .problems
                .push(format!("cannot {change}: {error}")),
        }
        outcome.is_ok()
    }
}

fn make_link(path: &Path, target: &str) -> io::Result<()> {
    put_in_place(path, |draft| symlink(target, draft))
}

/// Makes the file under another name and renames it. So a job never meets a half-made node, a
/// failure leaves the old one, and another tool that makes the same node does no harm.
fn put_in_place(path: &Path, make: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let missing: Vec<&Path> = path
        .ancestors()
        .skip(1)
        .take_while(|folder| !folder.as_os_str().is_empty() && !folder.exists())
        .collect();
    for folder in missing.into_iter().rev() {
        fs::create_dir_all(folder)?;
        // Whatever the umask.
        fs::set_permissions(folder, Permissions::from_mode(0o755))?;
    }
    // Docker leaves an empty folder where it was told to mount a node that did not exist.
    if fs::symlink_metadata(path).is_ok_and(|found| found.is_dir()) {
        fs::remove_dir(path)?;
    }
    let draft = path.with_file_name(format!(".gpunode-{:016x}", fastrand::u64(..)));
    make(&draft)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| {
            // There may be no draft to remove.
            let _ = fs::remove_file(&draft);
        })
}
