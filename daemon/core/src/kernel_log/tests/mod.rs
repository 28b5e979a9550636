mod formats;
mod rules;
mod saved;

use super::{Logged, SavedLog};

fn read(log: &str) -> Vec<Logged> {
    let (mut saved, mut found) = (SavedLog::default(), Vec::new());
    for (line, number) in log.lines().zip(1..) {
        saved.push(number, line, &mut found);
    }
    saved.finish(&mut found);
    found
}

fn xid(code: u32, text: &str) -> String {
    format!("NVRM: Xid (PCI:0000:41:00): {code}, {text}")
}
