//! Reads what the schedulers' commands print. Output that is not understood gives `None`, and a
//! state that is not understood is someone else's.

use std::collections::BTreeSet;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{Hold, NodeState, decision::is_ours};
use crate::text::{one_line, shorten};

const REASON_LIMIT: usize = 400;

/// What follows `label` on the first line that starts with it. Free text comes later in each
/// format, so a line forged inside a reason or comment is never the first.
fn field<'a>(output: &'a str, label: &str) -> Option<&'a str> {
    let value = |line: &'a str| line.trim_start().strip_prefix(label);
    output.lines().find_map(value).map(str::trim)
}

fn plain(reason: &str) -> Option<String> {
    Some(shorten(&one_line(reason), REASON_LIMIT)).filter(|reason| !reason.is_empty())
}

/// `scontrol show node NAME`, with `SLURM_TIME_FORMAT=%s`.
pub fn slurm_node(output: &str, name: &str) -> Option<NodeState> {
    let first_word = |label| field(output, label)?.split(' ').next();
    first_word("NodeName=").filter(|&shown| shown == name)?;
    let words = first_word("State=")?;
    let has = |wanted: &[&str]| {
        let mut flags = words
            .split('+')
            .map(|flag| flag.trim_end_matches(|c: char| !c.is_alphabetic()));
        flags.any(|flag| wanted.contains(&flag))
    };
    let (reason, since) = field(output, "Reason=").map_or(("", None), without_stamp);
    let drained = has(&["DRAIN"]);
    let down = has(&["DOWN", "FAIL", "ERROR", "FUTURE"]);
    // For these two the drain flag is Slurm's as well, whatever the reason says.
    let pinned = has(&["INVALID_REG", "REBOOT_REQUESTED", "REBOOT_ISSUED"]);
    let hold = match since {
        _ if !drained && !down => Hold::Nobody,
        _ if !drained || pinned => Hold::Theirs,
        _ if is_ours(Some(reason)) => Hold::Ours,
        Some(since) if reason == "Prolog error" => Hold::PrologError(since),
        _ => Hold::Theirs,
    };
    Some(NodeState {
        words: one_line(words),
        // Slurm 24.11 goes on printing the reason of a drain that has been lifted.
        reason: plain(reason).filter(|_| hold != Hold::Nobody),
        hold,
        // A node that is merely DOWN may return by itself.
        closed: drained,
        empty: has(&["IDLE", "DOWN"]) && !has(&["COMPLETING"]),
    })
}

/// Splits `text [user@seconds]`.
fn without_stamp(reason: &str) -> (&str, Option<Timestamp>) {
    let split = || {
        let (text, stamp) = reason.strip_suffix(']')?.rsplit_once(" [")?;
        let seconds = stamp.rsplit_once('@')?.1.parse().ok();
        Some((
            text,
            seconds.and_then(|seconds| Timestamp::from_second(seconds).ok()),
        ))
    };
    split().unwrap_or((reason, None))
}

/// `pbsnodes NAME`.
pub fn pbs_node(output: &str) -> Option<NodeState> {
    let words = field(output, "state = ")?;
    let reason = field(output, "comment = ").and_then(plain);
    let offline = words.split(',').any(|state| state == "offline");
    let in_service = words.split(',').all(|state| {
        [
            "free",
            "busy",
            "job-busy",
            "job-exclusive",
            "resv-exclusive",
        ]
        .contains(&state)
    });
    let hold = match is_ours(reason.as_deref()) {
        true if offline => Hold::Ours,
        // Left there, our comment would make the admin's next `pbsnodes -o` look like ours.
        true if in_service => Hold::Remnant,
        false if in_service => Hold::Nobody,
        _ => Hold::Theirs,
    };
    Some(NodeState {
        words: one_line(words),
        reason,
        hold,
        closed: offline,
        empty: field(output, "jobs = ").is_none_or(str::is_empty),
    })
}

/// `bhosts -l NAME`.
pub fn lsf_host(output: &str) -> Option<NodeState> {
    let mut lines = output
        .lines()
        .skip_while(|line| !line.starts_with("STATUS"));
    let (headings, values) = (lines.next()?, lines.next()?);
    let column = |name| {
        let mut columns = headings.split_whitespace().zip(values.split_whitespace());
        columns.find_map(|(heading, value)| (heading == name).then_some(value))
    };
    let words = column("STATUS")?;
    let reason =
        field(output, "ADMIN ACTION COMMENT:").and_then(|text| plain(text.trim_matches('"')));
    let hold = match words {
        "closed_Adm" if is_ours(reason.as_deref()) => Hold::Ours,
        "ok" | "closed_Full" | "closed_Busy" | "closed_Excl" | "closed_cu_excl" | "closed_Wind" => {
            Hold::Nobody
        }
        _ => Hold::Theirs,
    };
    Some(NodeState {
        words: one_line(words),
        reason: reason.filter(|_| hold != Hold::Nobody),
        hold,
        closed: words == "closed_Adm",
        empty: column("NJOBS")? == "0",
    })
}

/// Grid Engine keeps no reason, so gpunode keeps its own record of the queues that it disabled.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disabled {
    pub reason: String,
    pub queues: BTreeSet<String>,
}

/// The queue instances of one Grid Engine host.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Queues {
    pub enabled: BTreeSet<String>,
    pub disabled: BTreeSet<String>,
    busy: bool,
}

impl Queues {
    /// `qstat -f -q '*@HOST'`, with `SGE_LONG_QNAMES` set.
    pub fn read(output: &str) -> Option<Self> {
        let mut queues = Self::default();
        for line in output.lines() {
            let words: Vec<&str> = line.split_whitespace().collect();
            let [name, _, slots, _, _, ref states @ ..] = words[..] else {
                continue;
            };
            if !name.contains('@') {
                continue;
            }
            queues.busy |= slots.rsplit('/').nth(1)? != "0";
            match states.iter().any(|states| states.contains('d')) {
                true => queues.disabled.insert(name.to_owned()),
                false => queues.enabled.insert(name.to_owned()),
            };
        }
        Some(queues).filter(|queues| *queues != Self::default())
    }

    /// `ours` holds only queues that are disabled now.
    pub fn state(&self, ours: &Disabled) -> NodeState {
        let closed = self.enabled.is_empty();
        let hold = match (ours.queues.is_empty(), closed) {
            (true, false) => Hold::Nobody,
            (true, true) => Hold::Theirs,
            (false, false) => Hold::Remnant,
            (false, true) => Hold::Ours,
        };
        let total = self.enabled.len() + self.disabled.len();
        NodeState {
            words: format!("{} of {total} queues disabled", self.disabled.len()),
            reason: (!ours.queues.is_empty()).then(|| ours.reason.clone()),
            hold,
            closed,
            empty: !self.busy,
        }
    }
}
