mod formats;
mod messages;
mod rules;
mod saved;

use super::{Logged, SavedLog, Settings};

fn read(log: &str) -> Vec<Logged> {
    read_with(log, &Settings::default())
}

fn read_with(log: &str, settings: &Settings) -> Vec<Logged> {
    let (mut saved, mut found) = (SavedLog::new(settings), Vec::new());
    for (line, number) in log.lines().zip(1..) {
        saved.push(number, line, &mut found);
    }
    saved.finish(&mut found);
    found
}

fn xid(code: u32, text: &str) -> String {
    format!("NVRM: Xid (PCI:0000:41:00): {code}, {text}")
}
