//! A GPU's PCIe link. Its speed drops at idle, so only a test judges that.

use super::{
    accepted_links::or_accept,
    answering_gpu::AnsweringGpu,
    findings::{Debounce, Finding, Findings, passing},
    inventory::History,
};
use crate::{
    catalogue::{CheckName, Remedy},
    finding::Blame,
};

pub(super) fn judge(look: &AnsweringGpu, history: &mut History, findings: &mut Findings) {
    let (gpu, subject, settings) = (look.gpu, &look.subject, look.settings);
    findings.add_with(
        Debounce::Lasting,
        CheckName::PcieWidth,
        subject,
        pcie_width(look, history),
    );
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
                passing(Blame::Hardware, Remedy::Reseat, reseat),
            ),
        }
    })
}
