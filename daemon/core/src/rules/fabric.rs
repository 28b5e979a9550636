//! The NVLink switch fabric, and its manager.

use super::{
    Survey,
    answering_gpu::AnsweringGpu,
    findings::{Finding, passing},
    survey::{Fabric, GpuSurvey, Reading, Services},
    versions::Versions,
};
use crate::{catalogue::Remedy, finding::Blame};

const RESTART_FABRIC_MANAGER: &str =
    "read `journalctl -u nvidia-fabricmanager`, then run `systemctl restart nvidia-fabricmanager`";

/// The newest switches are not on the host's bus, but their GPUs still tell of the fabric.
pub(super) fn exists(survey: &Survey) -> bool {
    survey.has_switches() || survey.gpus().any(|gpu| gpu.fabric.value().is_some())
}

fn has_live_links(survey: &Survey) -> bool {
    survey
        .gpus()
        .any(|gpu| gpu.nvlinks_active.value() > Some(0))
}

/// Where tenants share the switches, a GPU that none of them has is neither joined nor linked.
pub(super) fn outside_partitions(look: &AnsweringGpu) -> Option<Finding> {
    let (gpu, services) = (look.gpu, look.survey.host.services.as_ref()?);
    let is_apart = gpu.fabric == Reading::Value(Fabric::Joining)
        || matches!(gpu.nvlinks_active, Reading::Value(0) | Reading::Unsupported);
    (services.shares_switches && is_apart).then(|| {
        Finding::Skipped("the switches are shared, and it is in no active partition".into())
    })
}

pub(super) fn on_gpu(look: &AnsweringGpu) -> Finding {
    if !look.survey.has_switches() && !has_live_links(look.survey) && !look.cuda_awaits_fabric {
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

/// `None` on a node that has nothing for one to manage.
pub(super) fn manager(
    survey: &Survey,
    versions: &Versions,
    cuda_awaits_fabric: bool,
) -> Option<Finding> {
    let services = survey.host.services.as_ref()?;
    if survey.has_switches() {
        return Some(needed_manager(services, versions));
    }
    // With no switch on the bus it may run here, as on an HGX B200, or in a switch tray.
    versions
        .fabric_manager
        .as_ref()
        .filter(|_| exists(survey))?;
    let is_awaited =
        survey.gpus().all(is_unjoined) && (cuda_awaits_fabric || has_live_links(survey));
    Some(match services.fabric_manager_runs || is_awaited {
        true => needed_manager(services, versions),
        false => Finding::Pass("not running, and no GPU waits for it".into()),
    })
}

fn is_unjoined(gpu: &GpuSurvey) -> bool {
    matches!(
        gpu.fabric,
        Reading::Value(Fabric::Joining | Fabric::Refused(_))
    )
}

fn needed_manager(services: &Services, versions: &Versions) -> Finding {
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
