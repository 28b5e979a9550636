//! The `device-nodes` check.

use super::{
    devices::{DriverFiles, Found, NodeState, Role},
    findings::{Finding, passing},
};
use crate::{catalogue::Remedy, finding::Blame, text::counted};

const REPAIR: &str = "run `gpunodectl devices` as root";

pub(super) fn judge(files: &DriverFiles) -> Finding {
    let mut broken: Vec<String> = files.broken_nodes().map(defect).collect();
    if !files.has(Role::UnifiedMemory) {
        broken.push("the nvidia-uvm module is not loaded".into());
    }
    if !broken.is_empty() {
        let action = match files.broken_nodes().all(|node| node.wanted.managed) {
            true => REPAIR.into(),
            false => {
                format!("make the nodes yourself, or drop NVreg_ModifyDeviceFiles=0 and {REPAIR}")
            }
        };
        return Finding::Fail(
            list(&broken),
            passing(Blame::Configuration, Remedy::Devices, action),
        );
    }
    let flaws: Vec<String> = files
        .nodes
        .iter()
        .filter_map(|node| flaw(files, node))
        .collect();
    // What a container's /dev holds is its runtime's business.
    if !flaws.is_empty() && !files.in_container {
        return Finding::Warn(format!("{}; {REPAIR}", list(&flaws)));
    }
    let present = files.nodes.iter().filter_map(NodeState::device).count();
    Finding::Pass(format!(
        "{}, with all that CUDA needs",
        counted(present, "node")
    ))
}

/// What is wrong with a node, short of stopping CUDA.
fn flaw(files: &DriverFiles, node: &NodeState) -> Option<String> {
    let wanted = &node.wanted;
    let matters = match node.device() {
        Some(file) => {
            node.repair().is_some() && (file.mode != wanted.file.mode || !file.is_open_to_all())
        }
        None => {
            matches!(wanted.role, Role::Switch | Role::Instance) || node.found != Found::Nothing
        }
    };
    if matters {
        return Some(defect(node));
    }
    (wanted.is_essential() && files.links_expected && !node.linked).then(|| {
        format!(
            "{} is missing, so a systemd reload cuts containers off",
            wanted.link().0
        )
    })
}

fn defect(node: &NodeState) -> String {
    let (path, wanted) = (&node.wanted.path, node.wanted.file);
    match (node.found, node.device()) {
        (Found::Nothing, _) => format!("{path} is missing"),
        (Found::SomethingElse, _) => format!("{path} is not a character device"),
        (Found::Device(file), None) => format!(
            "{path} is device {}:{}, not {}:{}",
            file.major, file.minor, wanted.major, wanted.minor
        ),
        (Found::Device(file), Some(_)) => format!(
            "{path} has owner {}:{} and mode {:04o}, not {}:{} and {:04o}",
            file.uid, file.gid, file.mode, wanted.uid, wanted.gid, wanted.mode
        ),
    }
}

fn list(problems: &[String]) -> String {
    match problems.split_at_checked(3) {
        Some((first, rest)) if !rest.is_empty() => {
            format!("{}; and {} more", first.join("; "), rest.len())
        }
        _ => problems.join("; "),
    }
}
