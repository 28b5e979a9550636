//! The cards of a node, and what has changed.

use gpunode_core::{
    rules::{Inventory, InventoryCard},
    text::one_line,
};

use super::{heading, reading, table};

pub(crate) fn text(inventory: &Inventory) -> String {
    if inventory.cards.is_empty() {
        return "no GPU has been seen on this node".into();
    }
    let titles = heading(&[
        "PCI", "UUID", "SERIAL", "MINOR", "NVML", "CUDA", "VBIOS", "MODEL", "STATE",
    ]);
    let cards = table([titles].into_iter().chain(inventory.cards.iter().map(row)));
    if inventory.changes.is_empty() {
        return format!("{cards}\nno change since it was accepted");
    }
    let changes = inventory
        .changes
        .iter()
        .map(|change| format!("  {}\n", one_line(&change.to_string())));
    format!(
        "{cards}\nchanges since it was accepted:\n{}if they are intended, run `gpunodectl inventory accept`",
        changes.collect::<String>()
    )
}

fn row(card: &InventoryCard) -> Vec<String> {
    // The numbers of a card that has gone now belong to others.
    let number = |number: Option<u32>| reading(number.filter(|_| card.present), "");
    vec![
        card.pci.to_string(),
        card.uuid.clone(),
        reading(card.serial.as_ref(), ""),
        number(card.minor),
        number(card.nvml_index),
        number(card.cuda_index),
        reading(card.vbios.as_ref(), ""),
        card.name.clone(),
        if card.present { "present" } else { "gone" }.into(),
    ]
}
