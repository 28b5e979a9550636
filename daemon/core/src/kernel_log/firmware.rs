//! The PCIe, memory and CPU errors that firmware reports first, which the kernel prints one field
//! to a message. The fields are those of Linux's drivers/firmware/efi/cper.c.

use std::collections::BTreeMap;

use super::{Kind, Record, Topic, fields::address, topic::Variant};
use crate::{pci::PciAddress, text::leading_digits};

const HOSTS_KEPT: usize = 4096;

/// The event that each host is printing.
#[derive(Debug, Default)]
pub(super) struct Events(BTreeMap<String, Event>);

#[derive(Debug, Default)]
struct Event {
    severity: Option<Variant>,
    is_port: bool,
    device: Option<PciAddress>,
}

/// What follows `{2}[Hardware Error]: `. An error from before the boot has no number.
pub(super) fn field(message: &str) -> Option<&str> {
    let rest = match message.strip_prefix('{') {
        Some(rest) => leading_digits(rest).1.strip_prefix('}')?,
        None => message,
    };
    Some(rest.strip_prefix("[Hardware Error]:")?.trim_start())
}

impl Events {
    /// Returns the record that `field` completes, if that is about the host's memory or CPUs, a
    /// port, or a device of NVIDIA's.
    pub(super) fn take(&mut self, host: &str, field: &str) -> Option<Record> {
        let (key, value) = field.split_once(": ")?;
        if self.0.len() > HOSTS_KEPT {
            self.0.clear();
        }
        let event = self.0.entry(host.to_owned()).or_default();
        match key {
            // Each section of an event has a severity of its own.
            _ if key == "event severity" || key.ends_with(", type") => {
                *event = Event {
                    severity: Some(severity(value)),
                    ..Event::default()
                };
            }
            "section_type" if value == "memory error" || value.ends_with(" processor error") => {
                return event.machine_check(value);
            }
            "port_type" => event.is_port = value.ends_with(" port"),
            "device_id" => event.device = address(value).map(|(pci, _)| pci),
            "vendor_id" => return event.end_section(value),
            _ => {}
        }
        None
    }
}

impl Event {
    fn machine_check(&self, section: &str) -> Option<Record> {
        let severity = self.severity?;
        let name = match severity {
            Variant::Corrected => "mce",
            _ => "mce-uncorrected",
        };
        let topic = Topic::new(name.parse().ok()?, None, None);
        let text = format!("[Hardware Error]: {severity} {section}");
        Some(Record::new(topic, None, &text))
    }

    fn end_section(&mut self, vendor: &str) -> Option<Record> {
        let (pci, on_port) = (self.device.take()?, std::mem::take(&mut self.is_port));
        let severity = self.severity.map_or("unstated", Variant::word);
        let text = format!(
            "[Hardware Error]: {severity} PCIe error, device_id: {pci}, vendor_id: {vendor}"
        );
        (on_port || vendor.starts_with("0x10de")).then(|| Record {
            on_port,
            ..Record::new(Topic::new(Kind::Aer, None, self.severity), Some(pci), &text)
        })
    }
}

fn severity(word: &str) -> Variant {
    match word {
        "fatal" => Variant::Fatal,
        "corrected" | "info" => Variant::Corrected,
        _ => Variant::NonFatal,
    }
}
