//! The cards that a bundle is about, those that have gone included.

use gpunode_core::{
    fleet::rma::{self, Threshold},
    gpu::{self, Gpu, Readings},
    report::Report,
};
use serde::Serialize;

use super::records::Records;

#[derive(Debug, Clone, Serialize)]
pub struct Card {
    /// `present` and the readings are of now, and the rest is as last seen.
    #[serde(flatten)]
    pub gpu: Gpu,
    pub rma_thresholds: Vec<Threshold>,
}

pub(super) fn choose(
    records: &Records,
    check: Option<&Report>,
    id: Option<&str>,
) -> Result<Vec<Card>, String> {
    let status = records.status.as_ref().ok();
    let (live, stale) = match records.is_live {
        true => (status, None),
        false => (None, status),
    };
    let current: Vec<&Report> = check.into_iter().chain(live).collect();
    let remembered = records.inventory.iter().flat_map(|known| &known.cards);
    let seen = (current.iter().flat_map(|report| &report.gpus).cloned())
        .chain(stale.iter().flat_map(|report| &report.gpus).map(as_gone))
        .chain(remembered.map(Gpu::from));
    let (fitted, former) = number(identify(seen));

    let chosen = match id {
        None => [fitted, former].concat(),
        Some(id) => {
            let gpu = gpu::select(&fitted, id);
            vec![
                gpu.or_else(|cause| gpu::select(&former, id).or(Err(cause)))?
                    .clone(),
            ]
        }
    };
    let history = records.history.as_deref().unwrap_or_default();
    let card = |gpu: Gpu| Card {
        rma_thresholds: rma::assess(&gpu.subject(), &current, stale.as_slice(), history),
        gpu,
    };
    Ok(chosen.into_iter().map(card).collect())
}

/// Each card once, as its freshest sighting, with the identity that only an older one knew.
fn identify(sightings: impl Iterator<Item = Gpu>) -> Vec<Gpu> {
    let mut cards: Vec<Gpu> = Vec::new();
    for older in sightings {
        match (cards.iter_mut()).find(|card| card.subject().is(&older.subject())) {
            None => cards.push(older),
            Some(card) if card.present || older.uuid.is_empty() => {}
            Some(card) => {
                (card.uuid, card.name) = (older.uuid, older.name);
                card.serial = card.serial.take().or(older.serial);
                card.vbios = card.vbios.take().or(older.vbios);
            }
        }
    }
    cards
}

/// Parts each slot's latest card from those that it replaced, and numbers the slots as `status` does.
fn number(mut cards: Vec<Gpu>) -> (Vec<Gpu>, Vec<Gpu>) {
    cards.sort_by_key(|card| card.pci);
    let (mut fitted, mut former) = (Vec::new(), Vec::new());
    for (index, slot) in (0..).zip(cards.chunk_by(|a, b| a.pci == b.pci)) {
        let mut numbered = slot.iter().cloned().map(|card| Gpu { index, ..card });
        fitted.extend(numbered.next());
        former.extend(numbered);
    }
    (fitted, former)
}

fn as_gone(gpu: &Gpu) -> Gpu {
    Gpu {
        present: false,
        busy: false,
        readings: Readings::default(),
        ..gpu.clone()
    }
}
