//! The GPUs, ports and libraries with which this node can take part.

use std::{env, fs, path::PathBuf, time::Duration};

use gpunode_core::{
    fabric::{Offer, Port, is_selected, nearest_gpus},
    gpu::{self, Gpu},
    pci::PciAddress,
    rules::{NetworkSettings, Occasion},
    whole_node::rdma,
};
use serde::{Deserialize, Serialize};

use crate::{
    Context, Stop,
    modes::standalone,
    platform::Platform,
    testing::{library_dirs::LibraryDirs, rdma::usable_ports},
    worker::{Launch, Link, Task, supervise},
};

pub(super) struct Equipment {
    gpus: Vec<Gpu>,
    ports: Vec<rdma::Port>,
    /// Why NCCL cannot be loaded.
    no_nccl: Option<String>,
}

impl Equipment {
    /// `wanted` are the GPUs that `--gpu` names. An error says why the node must stay out.
    pub(super) fn find(
        context: &Context,
        wanted: &[String],
        timeout: Duration,
        stop: &Stop,
    ) -> Result<Self, String> {
        let report = standalone::check(context, Occasion::Brief, stop);
        if report.pause.is_some() {
            return Err("gpunode is paused here".into());
        }
        if let Some(gpu) = report.gpus.iter().find(|gpu| gpu.busy) {
            return Err(format!("a process is using GPU {}", gpu.index));
        }
        let wanted = match wanted {
            [] => standalone::gpus_of_batch_job(&report.gpus)
                .map_err(|refusal| refusal.to_string())?,
            wanted => wanted.to_vec(),
        };
        let wanted = (wanted.iter().map(|id| gpu::select(&report.gpus, id)))
            .collect::<Result<Vec<_>, _>>()?;
        let mut gpus = report.gpus.clone();
        gpus.retain(|gpu| wanted.is_empty() || wanted.contains(&gpu));
        gpus.retain(|gpu| gpu.can_be_tested() && gpu.mig_instances.is_none());

        let Libraries { no_nccl, mut ports } = Libraries::load(context, timeout, stop)?;
        let selection = env::var("NCCL_IB_HCA").unwrap_or_default();
        let uses_ports = env::var("NCCL_IB_DISABLE")
            .ok()
            .is_none_or(|value| value == "0");
        ports.retain(|port| uses_ports && is_selected(&selection, &port.adapter, port.number));
        Ok(Self {
            gpus,
            ports,
            no_nccl,
        })
    }

    pub(super) fn offer(&self, platform: &dyn Platform) -> Offer {
        let place = |pci: Option<PciAddress>| {
            let link = pci.map(|pci| platform.path(&format!("/sys/bus/pci/devices/{pci}")));
            link.and_then(|link| fs::canonicalize(link).ok())
                .unwrap_or_default()
        };
        let ports: Vec<PathBuf> = self.ports.iter().map(|port| place(port.pci)).collect();
        let gpus: Vec<PathBuf> = self.gpus.iter().map(|gpu| place(Some(gpu.pci))).collect();
        let port = |(port, gpu): (&rdma::Port, Option<usize>)| Port {
            pci: port.pci,
            adapter: port.adapter.clone(),
            number: port.number,
            gpu: gpu.map(|gpu| self.gpus[gpu].pci),
        };
        Offer {
            ports: self
                .ports
                .iter()
                .zip(nearest_gpus(&ports, &gpus))
                .map(port)
                .collect(),
            nccl: match (&self.no_nccl, self.gpus.first()) {
                (Some(why), _) => Err(why.clone()),
                (None, None) => Err("NCCL needs a GPU that answers and has MIG off".into()),
                (None, Some(gpu)) => Ok(gpu.pci),
            },
        }
    }

    pub(super) fn gpu(&self, pci: PciAddress) -> Option<&Gpu> {
        self.gpus.iter().find(|gpu| gpu.pci == pci)
    }

    pub(super) fn port(&self, wanted: &Port) -> Option<&rdma::Port> {
        (self.ports.iter())
            .find(|port| port.adapter == wanted.adapter && port.number == wanted.number)
    }
}

/// Loads the libraries, which may be on a stuck mount, and opens no GPU.
#[derive(Serialize, Deserialize)]
pub(super) struct LoadLibraries(LibraryDirs, NetworkSettings);

#[derive(Serialize, Deserialize)]
pub(super) struct Libraries {
    no_nccl: Option<String>,
    ports: Vec<rdma::Port>,
}

impl Task for LoadLibraries {
    const NAME: &str = "fabric-libraries";
    type Update = Libraries;

    fn run(self, platform: &dyn Platform, link: &Link<Libraries>) {
        let no_nccl = platform.load_nccl(&self.0.list(platform)).err();
        link.send(&Libraries {
            no_nccl: no_nccl.map(|halt| halt.to_string()),
            ports: usable_ports(platform, &self.1).unwrap_or_default(),
        });
    }
}

impl Libraries {
    fn load(context: &Context, timeout: Duration, stop: &Stop) -> Result<Self, String> {
        let task = LoadLibraries(
            LibraryDirs::after(context.config.tests.nccl_dir.as_ref()),
            context.config.network.clone(),
        );
        let launch = Launch {
            lane: LoadLibraries::NAME.into(),
            silence: timeout,
            environment: Vec::new(),
            account: None,
        };
        let mut found = None;
        let ending = supervise(context, &task, &launch, stop, |update| found = Some(update));
        found.ok_or_else(|| format!("cannot load NCCL and libibverbs: {ending}"))
    }
}
