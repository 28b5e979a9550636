//! What many messages hold: a device's address, and a process's name.

use crate::{pci::PciAddress, text::leading_digits};

/// The kernel's `TASK_COMM_LEN`, less its terminator.
pub(super) const NAME_LENGTH: usize = 15;

/// A full address at the start of `text`, and what follows it.
pub(super) fn address(text: &str) -> Option<(PciAddress, &str)> {
    let text = text.strip_prefix("PCI:").unwrap_or(text);
    let is_part = |byte: &u8| byte.is_ascii_hexdigit() || matches!(byte, b':' | b'.');
    let length = text.bytes().take_while(is_part).count();
    let address = text[..length].trim_end_matches(':');
    if address.len() < "0000:00:00".len() {
        return None;
    }
    Some((address.parse().ok()?, &text[address.len()..]))
}

/// Whether `message` starts as `name[pid]`. The kernel reports a crash so, and goes on to quote the
/// program's whole file name.
pub(super) fn starts_with_process(message: &str) -> bool {
    let mut places = message.char_indices().take(NAME_LENGTH + 1);
    places.any(|(at, _)| {
        let pid = message[at..].strip_prefix('[').map(leading_digits);
        pid.is_some_and(|(pid, rest)| !pid.is_empty() && rest.starts_with(']'))
    })
}
