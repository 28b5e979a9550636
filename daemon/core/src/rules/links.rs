//! PCIe, NVLink, the switch fabric and InfiniBand.
//!
//! Links are held to the best that they have shown on this node, never to a model's data sheet:
//! healthy nodes have narrow slots and unwired links. PCIe speed drops at idle, so only a test
//! judges it.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    engine::AnsweringGpu,
    findings::{Debounce, Finding, Findings, passing},
    inventory::History,
    survey::{Fabric, Reading, Services},
    versions::Versions,
};
use crate::catalogue::CheckName;
use crate::{
    finding::{Blame, Check, Outcome},
    pci::PciAddress,
    text::counted,
};

const RESTART_FABRIC_MANAGER: &str =
    "read `journalctl -u nvidia-fabricmanager`, then run `systemctl restart nvidia-fabricmanager`";

/// Whether `check` complains of a link that may be narrow or down on purpose.
pub(crate) fn can_accept_link(check: &Check) -> bool {
    let names = [
        CheckName::PcieWidth,
        CheckName::Nvlink,
        CheckName::Infiniband,
    ];
    matches!(check.outcome, Outcome::Warn | Outcome::Fail)
        && names.iter().any(|name| name.word() == check.name)
}

pub(super) fn accept(check: &Check, history: &mut History) {
    if check.name == CheckName::PcieWidth.word() {
        (history.widest_link, history.link_accepted) = (0, true);
    } else if check.name == CheckName::Nvlink.word() {
        (history.most_nvlinks, history.nvlinks_accepted) = (Some(0), true);
    }
}

fn or_accept(name: CheckName, pci: Option<PciAddress>) -> String {
    let place = pci.map_or(String::new(), |pci| format!("-{}", pci.slot()));
    format!("if that is intended, run `gpunodectl inventory accept-link {name}{place}`")
}

pub(super) fn judge(look: &AnsweringGpu, history: &mut History, findings: &mut Findings) {
    let (gpu, subject, settings) = (look.gpu, &look.subject, look.settings);
    findings.add_with(
        Debounce::Lasting,
        CheckName::PcieWidth,
        subject,
        pcie_width(look, history),
    );
    findings.add_with(
        Debounce::Training,
        CheckName::Nvlink,
        subject,
        nvlinks(look, history),
    );
    findings.add_with(Debounce::Training, CheckName::Fabric, subject, fabric(look));
    let counters = &mut history.this_boot;
    let replays = Finding::of(&gpu.pcie_replays, |count| {
        let (limit, action) = (
            settings.pcie_replays_per_minute,
            "reseat the card and its riser",
        );
        counters
            .replays
            .judge((count, look.uptime), limit, "replays", action)
    });
    findings.add(CheckName::PcieReplays, subject, replays);
    let errors = Finding::of(&gpu.nvlink_errors, |count| {
        let limit = settings.nvlink_errors_per_minute;
        let action = "find the link with `nvidia-smi nvlink -e`, and reseat its bridge or board";
        counters
            .nvlink_errors
            .judge((count, look.uptime), limit, "link errors", action)
    });
    findings.add(CheckName::NvlinkErrors, subject, errors);
}

fn pcie_width(look: &AnsweringGpu, history: &mut History) -> Finding {
    Finding::of(&look.gpu.pcie_width, |width| {
        history.widest_link = history.widest_link.max(width);
        let widest = history.widest_link;
        let possible = look.slot_width.zip(look.gpu.pcie_max_width);
        let possible = possible.map(|(slot, card)| slot.min(card));
        let possible = possible.filter(|&possible| possible > width && !history.link_accepted);
        let or_accept = or_accept(CheckName::PcieWidth, Some(look.pci));
        let reseat = format!("reseat the card and its riser; {or_accept}");
        match possible {
            None if width == widest => Finding::Pass(format!("x{width}")),
            _ if look.gpu.dozing => Finding::Skipped(format!("x{width} while saving power")),
            Some(possible) if width == widest => Finding::Warn(format!(
                "x{width}, where card and slot allow x{possible}; {reseat}"
            )),
            _ => Finding::Fail(
                format!("the link has narrowed from x{widest} to x{width}"),
                passing(Blame::Hardware, "reseat", reseat),
            ),
        }
    })
}

fn nvlinks(look: &AnsweringGpu, history: &mut History) -> Finding {
    if look.gpu.mig_enabled() {
        return Finding::Skipped("MIG turns NVLink off".into());
    }
    // A card whose links have all failed to train may deny having any.
    let reading = match &look.gpu.nvlinks_active {
        Reading::Unsupported if history.most_nvlinks.is_some() => &Reading::Value(0),
        reading => reading,
    };
    Finding::of(reading, |active| {
        let most = *history
            .most_nvlinks
            .insert(history.most_nvlinks.unwrap_or(0).max(active));
        let or_accept = or_accept(CheckName::Nvlink, Some(look.pci));
        let action = format!(
            "reset the GPUs or reboot; if links stay down, reseat the bridge or board; {or_accept}"
        );
        let up = format!("{} up", counted(active as usize, "link"));
        if active < most {
            let detail = format!("{up}, of the {most} that it had");
            Finding::Fail(detail, passing(Blame::Hardware, "reset", action))
        } else if look.switched && active < look.most_nvlinks && !history.nvlinks_accepted {
            // Behind switches, every GPU is wired alike.
            Finding::Warn(format!(
                "{up}, where another GPU has {}; {action}",
                look.most_nvlinks
            ))
        } else {
            Finding::Pass(up)
        }
    })
}

fn fabric(look: &AnsweringGpu) -> Finding {
    // The newest switches are not on the host's bus, so live links count as a fabric too.
    if !look.switched && look.most_nvlinks == 0 {
        return Finding::Skipped("there is no fabric".into());
    }
    Finding::of(&look.gpu.fabric, |fabric| {
        let problem = match fabric {
            Fabric::Joined => return Finding::Pass("joined".into()),
            Fabric::Limited => {
                return Finding::Warn("joined with limited bandwidth; see `nvidia-smi -q`".into());
            }
            Fabric::Joining => "the GPU has not joined the fabric".into(),
            Fabric::Refused(code) => {
                format!("the GPU failed to join the fabric (NVML error {code})")
            }
            Fabric::Unhealthy => "the driver calls the fabric unhealthy".into(),
        };
        Finding::Fail(
            problem,
            passing(Blame::Driver, "restart", RESTART_FABRIC_MANAGER),
        )
    })
}

pub(super) fn fabric_manager(services: &Services, versions: &Versions) -> Finding {
    let mismatch = (versions
        .fabric_manager
        .as_ref()
        .zip(versions.module.as_ref()))
    .filter(|(manager, module)| manager != module);
    let configure = |action| passing(Blame::Configuration, "config", action);
    match (services.fabric_manager_runs, mismatch) {
        (true, None) => Finding::Pass("running".into()),
        (true, Some((manager, module))) => Finding::Warn(format!(
            "running, but version {manager} on disk will not start with driver {module}; keep them equal"
        )),
        (false, _) if services.processes_hidden => {
            Finding::Skipped("the host's processes are out of sight".into())
        }
        (false, Some((manager, module))) => Finding::Fail(
            format!("fabric manager {manager} refuses to run with driver {module}"),
            configure(format!("install fabric manager {module}, then start it")),
        ),
        (false, None) => Finding::Fail(
            "the node has NVSwitches, but no fabric manager runs".into(),
            configure(RESTART_FABRIC_MANAGER.into()),
        ),
    }
}

pub(super) fn infiniband(
    ports: &BTreeMap<String, bool>,
    were_up: &mut Option<BTreeSet<String>>,
) -> Finding {
    for (port, _) in ports.iter().filter(|(_, active)| **active) {
        were_up.get_or_insert_default().insert(port.clone());
    }
    let Some(were_up) = were_up else {
        return Finding::Skipped("no port has been up".into());
    };
    let down = were_up
        .iter()
        .filter(|port| ports.get(*port) != Some(&true));
    let down: Vec<&str> = down.map(String::as_str).collect();
    if down.is_empty() {
        return Finding::Pass(format!("{} up", counted(were_up.len(), "port")));
    }
    let or_accept = or_accept(CheckName::Infiniband, None);
    let action = format!("check the cable, the switch and the subnet manager; {or_accept}");
    Finding::Fail(
        format!("no longer up: {}", down.join(" ")),
        passing(Blame::Hardware, "inspect", action),
    )
}
