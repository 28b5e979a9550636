//! PCI addresses, in the spellings of sysfs, NVML and the kernel log.

use std::{fmt, str::FromStr};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u8,
    pub device: u8,
    pub function: u8,
}

impl PciAddress {
    /// The address without its function, as Xid messages print it.
    pub fn slot(self) -> String {
        format!("{:04x}:{:02x}:{:02x}", self.domain, self.bus, self.device)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("not a PCI address like 0000:3b:00.0")]
pub struct NotAnAddress;

impl FromStr for PciAddress {
    type Err = NotAnAddress;

    /// A missing domain or function is 0.
    fn from_str(text: &str) -> Result<Self, NotAnAddress> {
        fn hex<T: TryFrom<u32>>(digits: &str) -> Result<T, NotAnAddress> {
            let number = u32::from_str_radix(digits, 16).map_err(|_| NotAnAddress)?;
            number.try_into().map_err(|_| NotAnAddress)
        }

        let (slot, function) = text.split_once('.').unwrap_or((text, "0"));
        let (first, rest) = slot.split_once(':').ok_or(NotAnAddress)?;
        let (domain, (bus, device)) = match rest.split_once(':') {
            Some(bus_and_device) => (first, bus_and_device),
            None => ("0", (first, rest)),
        };
        Ok(Self {
            domain: hex(domain)?,
            bus: hex(bus)?,
            device: hex(device)?,
            function: hex(function)?,
        })
    }
}

impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{}.{:x}", self.slot(), self.function))
    }
}

serde_as_text!(PciAddress);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_gives_the_sysfs_form() {
        for text in ["0000:3b:00.0", "00000000:3B:00.0", "0000:3b:00", "3b:00.0"] {
            assert_eq!(
                text.parse::<PciAddress>().unwrap().to_string(),
                "0000:3b:00.0"
            );
        }
    }

    #[test]
    fn other_text_is_no_address() {
        for text in [
            "",
            "3",
            "GPU-0a1b",
            "0000:100:00.0",
            "0:0:0:0",
            "0000:3b:00.",
        ] {
            assert_eq!(text.parse::<PciAddress>(), Err(NotAnAddress), "{text}");
        }
    }
}
