//! A made-up record, sent down the path that a real one takes.

use super::{Batch, Consequence, Watch};
use crate::{
    finding::{Check, Subject},
    gpu::Gpu,
    kernel_log::{Reader, Settings},
    time::Moment,
};

/// The fault that Xid `code` would open on `gpu`, or why it would open none.
pub fn drill(
    code: u32,
    gpu: Option<&Gpu>,
    settings: &Settings,
    now: Moment,
) -> Result<Check, String> {
    let slot = gpu.map_or("0000:00:00".to_owned(), |gpu| gpu.pci.slot());
    let mut reader = Reader::default();
    reader.push(
        1,
        &format!("4,1,0,-;NVRM: Xid (PCI:{slot}): {code}, {}", body(code)),
    );
    let record = reader
        .finish()
        .ok_or_else(|| format!("Xid {code} was not recognised"))?
        .record;
    let rating = record.topic.rate(settings);

    let mut batch = Batch::default();
    batch.add(record, now.uptime);
    let mut watch = Watch {
        settled: true,
        ..Watch::default()
    };
    let fault = watch
        .absorb(&batch, &[], settings, now)
        .into_iter()
        .find_map(|consequence| match consequence {
            Consequence::Fault(check) => Some(check),
            _ => None,
        });
    let subject = gpu.map_or(Subject::NODE, Gpu::subject);
    fault
        .map(|check| Check { subject, ..check })
        .ok_or_else(|| {
            format!(
                "Xid {code} ({}) would not drain: its response is \"{}\". Try 79",
                rating.meaning, rating.response
            )
        })
}

/// Where the rest of the message decides, the form that drains.
fn body(code: u32) -> &'static str {
    match code {
        94 => "Contained: SM (0x1). RST: No, D-RST: Yes",
        144..=150 => "DRILL Fatal XC0 i0 Link 00",
        154 => "GPU recovery action changed from 0x0 (None) to 0x1 (GPU Reset Required)",
        _ => "drill",
    }
}
