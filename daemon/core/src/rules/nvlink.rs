//! NVLink, and the switch fabric.

use super::{
    accepted_links::or_accept,
    answering_gpu::AnsweringGpu,
    findings::{Debounce, Finding, Findings, passing},
    inventory::History,
    survey::{Fabric, Reading, Services},
    versions::Versions,
};
use crate::{
    catalogue::{CheckName, Remedy},
    finding::Blame,
    text::counted,
};

const RESTART_FABRIC_MANAGER: &str =
    "read `journalctl -u nvidia-fabricmanager`, then run `systemctl restart nvidia-fabricmanager`";

pub(super) fn judge(look: &AnsweringGpu, history: &mut History, findings: &mut Findings) {
    let (gpu, subject, settings) = (look.gpu, &look.subject, look.settings);
    findings.add_with(
        Debounce::Training,
        CheckName::Nvlink,
        subject,
        nvlinks(look, history),
    );
    findings.add_with(Debounce::Training, CheckName::Fabric, subject, fabric(look));
    let counters = &mut history.this_boot;
    let errors = Finding::of(&gpu.nvlink_errors, |count| {
        let limit = settings.nvlink_errors_per_minute;
        let action = "find the link with `nvidia-smi nvlink -e`, and reseat its bridge or board";
        counters
            .nvlink_errors
            .judge((count, look.uptime), limit, "link errors", action)
    });
    findings.add(CheckName::NvlinkErrors, subject, errors);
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
            Finding::Fail(detail, passing(Blame::Hardware, Remedy::Reset, action))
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
            passing(Blame::Driver, Remedy::Restart, RESTART_FABRIC_MANAGER),
        )
    })
}

pub(super) fn fabric_manager(services: &Services, versions: &Versions) -> Finding {
    let mismatch = (versions
        .fabric_manager
        .as_ref()
        .zip(versions.module.as_ref()))
    .filter(|(manager, module)| manager != module);
    let configure = |action| passing(Blame::Configuration, Remedy::Config, action);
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
