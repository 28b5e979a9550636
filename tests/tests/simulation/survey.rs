//! What the survey's workers would read off the machine.

use gpunode_core::{
    rules::{
        Survey, SurveyRequest,
        devices::{Access, Found, NodeState, Statement},
        survey::*,
    },
    time::Period,
};

use crate::machine::{Card, Flaw, Hardware, Machine, address};

const NVLINKS: u32 = 18;

/// The same survey in the model's terms, for the ledger.
#[derive(Debug, Clone)]
pub(crate) struct Sight {
    /// The bus shows which of these are on it. Only the driver can tell the rest.
    pub seated: Vec<Hardware>,
    pub driver: Answer,
    /// /proc shows it even while the driver hangs.
    pub driver_version: u32,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Answer {
    Given,
    Hangs,
    WorkerLost,
}

pub(crate) fn sight(machine: &Machine) -> Sight {
    Sight {
        seated: machine.slots.iter().flatten().copied().collect(),
        driver: match (machine.survey_workers_crash, machine.driver_hangs) {
            (true, _) => Answer::WorkerLost,
            (_, true) => Answer::Hangs,
            _ => Answer::Given,
        },
        driver_version: machine.driver_version,
    }
}

pub(crate) fn take(
    machine: &Machine,
    request: &SurveyRequest,
    is_busy: impl Fn(usize) -> bool,
) -> Survey {
    let driver = driver(machine, is_busy);
    let fingerprint = driver.fingerprint();
    let probes_cuda = driver.trouble.is_none() && request.cuda_passed_with != Some(fingerprint);
    let device = |((&pci, _), ordinal)| {
        let device = CudaDevice {
            ordinal,
            kernel_timeout: false,
        };
        (pci, device)
    };
    let answering = driver.gpus.iter().filter(|(_, gpu)| gpu.is_ok());
    Survey {
        occasion: request.occasion,
        boot_id: machine.boot_id(),
        host: host(machine),
        cuda: probes_cuda.then(|| CudaProbe {
            fingerprint,
            answer: Ok(answering.zip(0..).map(device).collect()),
        }),
        driver,
        ..Survey::default()
    }
}

fn host(machine: &Machine) -> Host {
    let on_bus = |hardware: &Hardware| {
        let card = PciCard {
            driver: Some("nvidia".into()),
            silent: hardware.flaw == Some(Flaw::OffBus),
            ..PciCard::default()
        };
        (address(hardware.card.slot), card)
    };
    Host {
        bus: Some(Bus {
            gpus: machine.slots.iter().flatten().map(on_bus).collect(),
            switches: 0,
        }),
        services: Some(Services::default()),
        readings: Some(Default::default()),
        ports: Some(Vec::new()),
        ..Host::default()
    }
}

fn driver(machine: &Machine, is_busy: impl Fn(usize) -> bool) -> Driver {
    if machine.survey_workers_crash {
        return Driver {
            trouble: Some(Trouble::Blind("the worker was killed".into())),
            ..Driver::default()
        };
    }
    let mut driver = Driver {
        files: Some(files(machine)),
        libraries: Some(Libraries::default()),
        ..Driver::default()
    };
    if machine.driver_hangs {
        driver.trouble = Some(Trouble::Hung(Period::seconds(30)));
        return driver;
    }
    driver.nvml = Some(Ok(()));
    for &Hardware { card, flaw } in machine.slots.iter().flatten() {
        let answer = match flaw {
            Some(Flaw::OffBus) => Err(GpuFailure::Lost),
            _ => Ok(GpuSurvey {
                uuid: card.uuid(),
                name: "NVIDIA H100".into(),
                compute_processes: Reading::Value(vec![4000; is_busy(card.slot).into()]),
                nvlinks_active: Reading::Value(NVLINKS - u32::from(flaw == Some(Flaw::LinkDown))),
                ..GpuSurvey::default()
            }),
        };
        driver.gpus.insert(address(card.slot), answer);
    }
    driver
}

fn files(machine: &Machine) -> DriverFiles {
    let statement = Statement {
        devices: "Character devices:\n195 nvidia-frontend\n511 nvidia-uvm\n".into(),
        gpu_minors: machine.cards().map(|card| card.slot as u32).collect(),
        ..Statement::default()
    };
    let nodes = statement.wanted().into_iter().map(|wanted| NodeState {
        found: Found::Device(wanted.file),
        access: Access::Allowed,
        linked: true,
        wanted,
    });
    let listed = |card: Card| {
        let listed = DriverCard {
            minor: Some(card.slot as u32),
            uuid: Some(card.uuid()),
            ..DriverCard::default()
        };
        (address(card.slot), listed)
    };
    DriverFiles {
        version: Some(format!("{}.54.15", machine.driver_version)),
        cards: machine.cards().map(listed).collect(),
        nodes: nodes.collect(),
        ..DriverFiles::default()
    }
}
