//! A GPU as reports show it.

use serde::{Deserialize, Serialize};

use crate::{
    finding::Subject,
    pci::PciAddress,
    rules::{Inventory, InventoryCard},
};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// Empty for a card that the driver has never identified.
    pub uuid: String,
    pub pci: PciAddress,
    pub minor: Option<u32>,
    pub name: String,
    /// The place in PCI order, which `status` shows and `--gpu` takes.
    pub index: u32,
    pub serial: Option<String>,
    pub vbios: Option<String>,
    /// Whether the driver answers for this card now. If not, the rest is as last seen.
    #[serde(default)]
    pub present: bool,
    /// Whether a process computes on it.
    #[serde(default)]
    pub busy: bool,
    /// The `MIG-…` UUIDs of its instances; `None` with MIG off.
    pub mig_instances: Option<Vec<String>>,
    #[serde(default)]
    pub readings: Readings,
}

/// `None` where the card does not support a reading, or did not answer.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Readings {
    pub temperature_c: Option<u32>,
    pub power_w: Option<f64>,
    pub power_limit_w: Option<f64>,
    pub sm_clock_mhz: Option<u32>,
    pub memory_total_bytes: Option<u64>,
    pub memory_used_bytes: Option<u64>,
    /// Since the driver was loaded.
    pub ecc_corrected: Option<u64>,
    /// Since the driver was loaded.
    pub ecc_uncorrected: Option<u64>,
    pub remapped_rows_corrected: Option<u32>,
    pub remapped_rows_uncorrected: Option<u32>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    pub retired_pages: Option<u32>,
    pub sram_threshold_exceeded: Option<bool>,
    pub pcie_width: Option<u32>,
    pub pcie_replays: Option<u64>,
    pub nvlinks_active: Option<u32>,
    pub ecc_mode: Option<bool>,
    pub persistence_mode: Option<bool>,
    pub compute_mode: Option<String>,
}

impl Gpu {
    /// How many devices take turns in a test of it, and share that test's time.
    pub fn turns(&self) -> u32 {
        self.mig_instances
            .as_ref()
            .map_or(1, |all| all.len().max(1) as u32)
    }

    pub fn subject(&self) -> Subject {
        Subject {
            gpu: Some(self.uuid.clone()).filter(|uuid| !uuid.is_empty()),
            pci: Some(self.pci),
        }
    }

    /// Whether `id` is this GPU's number, PCI address, UUID or the start of its UUID.
    fn answers_to(&self, id: &str) -> bool {
        // Up to three digits are a number; more are the start of a UUID.
        if let (Ok(index), ..=3) = (id.parse::<u32>(), id.len()) {
            return index == self.index;
        }
        if let Ok(pci) = id.parse::<PciAddress>() {
            return pci == self.pci;
        }
        let bare = |text: &str| text.to_lowercase().trim_start_matches("gpu-").to_owned();
        !bare(id).is_empty() && bare(&self.uuid).starts_with(&bare(id))
    }
}

impl From<&InventoryCard> for Gpu {
    fn from(card: &InventoryCard) -> Self {
        Self {
            uuid: card.uuid.clone(),
            pci: card.pci,
            minor: card.minor,
            name: card.name.clone(),
            index: 0,
            serial: card.serial.clone(),
            vbios: card.vbios.clone(),
            present: false,
            busy: false,
            mig_instances: None,
            readings: Readings::default(),
        }
    }
}

/// The GPUs as last seen, for when the driver may not be asked.
pub fn as_last_seen(inventory: &Inventory) -> Vec<Gpu> {
    let has_successor = |card: &InventoryCard| {
        let mut present = inventory.cards.iter().filter(|other| other.present);
        present.any(|other| other.pci == card.pci || other.uuid == card.uuid)
    };
    let cards = inventory.cards.iter().rev();
    let mut cards = Vec::from_iter(cards.filter(|card| card.present || !has_successor(card)));
    cards.dedup_by_key(|card| card.pci);
    let gpu = |(index, card): (u32, &InventoryCard)| Gpu {
        index,
        ..card.into()
    };
    (0..).zip(cards.into_iter().rev()).map(gpu).collect()
}

/// The one GPU that a `--gpu` argument names.
pub fn select<'a>(gpus: &'a [Gpu], id: &str) -> Result<&'a Gpu, String> {
    let matching: Vec<&Gpu> = gpus
        .iter()
        .filter(|gpu| gpu.answers_to(id.trim()))
        .collect();
    match matching[..] {
        [gpu] => Ok(gpu),
        [] => Err(format!(
            "no GPU here has the number, PCI address or UUID {id:?}"
        )),
        _ => Err(format!(
            "{id:?} fits {} GPUs; give more of the UUID",
            matching.len()
        )),
    }
}
