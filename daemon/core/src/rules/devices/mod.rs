//! The device nodes that the driver calls for, against those that exist.

mod wanted;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub use wanted::{Statement, fields};

use crate::pci::PciAddress;

/// A character device's numbers, owner and mode.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct DeviceFile {
    pub major: u32,
    pub minor: u32,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

impl DeviceFile {
    pub(super) fn is_open_to_all(self) -> bool {
        self.mode & 0o006 == 0o006
    }

    pub(super) fn is_open_to(self, group: Option<u32>) -> bool {
        self.is_open_to_all() || (Some(self.gid) == group && self.mode & 0o060 == 0o060)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Role {
    Control,
    Gpu,
    UnifiedMemory,
    /// The fabric manager needs it.
    Switch,
    /// Jobs need it to use one MIG instance.
    Instance,
    /// Only tools need it.
    Extra,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Wanted {
    pub path: String,
    pub role: Role,
    pub file: DeviceFile,
    /// False where the driver's options leave the node to the admin.
    pub managed: bool,
}

impl Wanted {
    /// The link that container runtimes look the node up by, and its target.
    pub fn link(&self) -> (String, String) {
        let DeviceFile { major, minor, .. } = self.file;
        let target = self.path.replacen("/dev", "..", 1);
        (format!("/dev/char/{major}:{minor}"), target)
    }

    /// Whether CUDA cannot do without it.
    pub fn is_essential(&self) -> bool {
        matches!(self.role, Role::Control | Role::Gpu | Role::UnifiedMemory)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Found {
    Nothing,
    SomethingElse,
    Device(DeviceFile),
}

/// Whether this process may open a node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Access {
    Allowed,
    /// By its mode.
    Denied,
    /// By a cgroup.
    Withheld,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NodeState {
    pub wanted: Wanted,
    pub found: Found,
    pub access: Access,
    pub linked: bool,
}

/// What would put a node right.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Repair {
    Create,
    Replace,
    SetOwner,
}

impl NodeState {
    /// The node, if it leads to the right device.
    pub(super) fn device(&self) -> Option<DeviceFile> {
        let wanted = self.wanted.file;
        match self.found {
            Found::Device(file) if (file.major, file.minor) == (wanted.major, wanted.minor) => {
                Some(file)
            }
            _ => None,
        }
    }

    pub fn repair(&self) -> Option<Repair> {
        match self.device() {
            None if self.found == Found::Nothing => Some(Repair::Create),
            None => Some(Repair::Replace),
            Some(file) => {
                (self.wanted.managed && file != self.wanted.file).then_some(Repair::SetOwner)
            }
        }
    }
}

pub fn gpu_path(minor: u32) -> String {
    format!("/dev/nvidia{minor}")
}

/// /proc/driver/nvidia and /dev.
#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct DriverFiles {
    /// `None` if the module is not loaded.
    pub version: Option<String>,
    pub is_open_source: bool,
    pub cards: BTreeMap<PciAddress, DriverCard>,
    pub nodes: Vec<NodeState>,
    /// Whether there is a /dev/char, which only machines with udev have.
    pub links_expected: bool,
    pub in_container: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Hash, Serialize, Deserialize)]
pub struct DriverCard {
    pub minor: Option<u32>,
    pub uuid: Option<String>,
    pub model: String,
    pub excluded: bool,
}

impl DriverFiles {
    /// The group that a site has restricted the GPUs to.
    pub fn group(&self) -> Option<u32> {
        let restricted = self.nodes.iter().filter(|node| node.wanted.is_essential());
        let mut files = restricted.filter_map(|node| match node.wanted.managed {
            true => Some(node.wanted.file),
            false => node.device(),
        });
        files
            .find(|file| !file.is_open_to_all())
            .map(|file| file.gid)
    }

    /// Whether root must do the asking: the site opens its GPUs to no group, only to each job's
    /// owner. Never while NVIDIA's libraries could mend a node that CUDA needs.
    pub fn is_root_only(&self) -> bool {
        let essential = || self.nodes.iter().filter(|node| node.wanted.is_essential());
        let closed = |file: DeviceFile| !file.is_open_to(self.group());
        self.has(Role::UnifiedMemory)
            && essential().all(|node| node.repair().is_none())
            && essential().filter_map(NodeState::device).any(closed)
    }

    /// Whether NVIDIA's libraries, called by root, would change anything in /dev.
    pub fn invites_mending(&self) -> bool {
        let amiss =
            |node: &NodeState| node.repair().is_some() || (self.links_expected && !node.linked);
        self.nodes.iter().any(amiss) && !self.is_root_only()
    }

    /// The nodes that stop an ordinary user's CUDA.
    pub fn broken_nodes(&self) -> impl Iterator<Item = &NodeState> {
        let essential = self.nodes.iter().filter(|node| node.wanted.is_essential());
        essential.filter(|node| !self.works(node) && !self.is_left_out(node))
    }

    pub(super) fn control_access(&self) -> Option<Access> {
        let control = self
            .nodes
            .iter()
            .find(|node| node.wanted.role == Role::Control);
        control
            .filter(|node| self.works(node))
            .map(|node| node.access)
    }

    pub(super) fn is_withheld(&self, card: &DriverCard) -> bool {
        let by_cgroup = |node: &NodeState| node.access == Access::Withheld;
        self.control_access() == Some(Access::Withheld)
            || self
                .node_of(card)
                .is_some_and(|node| by_cgroup(node) || self.is_left_out(node))
    }

    /// Whether NVML had the nodes that it needs to reach the card.
    pub(super) fn can_reach(&self, card: &DriverCard) -> bool {
        let open = |node: &NodeState| self.works(node) && node.access == Access::Allowed;
        self.control_access() == Some(Access::Allowed) && self.node_of(card).is_some_and(open)
    }

    pub fn has(&self, role: Role) -> bool {
        self.nodes.iter().any(|node| node.wanted.role == role)
    }

    fn node_of(&self, card: &DriverCard) -> Option<&NodeState> {
        self.nodes.iter().find(|node| {
            node.wanted.role == Role::Gpu && Some(node.wanted.file.minor) == card.minor
        })
    }

    fn works(&self, node: &NodeState) -> bool {
        let usable = |file: DeviceFile| node.repair().is_none() || file.is_open_to(self.group());
        node.device().is_some_and(usable)
    }

    /// A container gets the nodes of its own GPUs alone.
    fn is_left_out(&self, node: &NodeState) -> bool {
        let given = |other: &NodeState| other.wanted.role == Role::Gpu && other.device().is_some();
        self.in_container
            && node.wanted.role == Role::Gpu
            && node.found == Found::Nothing
            && self.nodes.iter().any(given)
    }
}
