mod formats;
mod rules;

use super::{Logged, Reader};

fn read(log: &str) -> Vec<Logged> {
    let mut reader = Reader::default();
    let lines = log.lines().zip(1..);
    let mut found: Vec<Logged> = lines
        .filter_map(|(line, number)| reader.push(number, line))
        .collect();
    found.extend(reader.finish());
    found
}

fn xid(code: u32, text: &str) -> String {
    format!("NVRM: Xid (PCI:0000:41:00): {code}, {text}")
}
