//! A summary in words and tables, which its page shows too.

use std::{iter::once, time::Duration};

use gpunode_core::{
    summary::{Cause, FailingNode, Offender, Summary},
    text::counted,
    time::roughly,
};

use super::{Clock, heading, reading, table};

const ROWS_SHOWN: usize = 20;

pub(super) struct Section {
    pub title: String,
    pub columns: &'static [&'static str],
    pub rows: Vec<Vec<String>>,
}

pub(crate) fn text(summary: &Summary, clock: &Clock) -> String {
    let [since, until] =
        [summary.since, summary.until].map(|time| clock.local(time).strftime("%F %H:%M"));
    let mut text = format!("{}\nFrom {since} to {until}.\n", headline(summary));
    text.extend(remarks(summary).map(|remark| remark + "\n"));
    for Section {
        title,
        columns,
        rows,
    } in sections(summary)
    {
        text += &format!("\n{title}:\n{}", table(once(heading(columns)).chain(rows)));
    }
    text
}

pub(super) fn headline(summary: &Summary) -> String {
    format!(
        "{:.1} node-hours lost in {}; {:.2}% available",
        summary.node_hours_lost,
        counted(summary.nodes, "node"),
        100.0 * summary.availability
    )
}

pub(super) fn remarks(summary: &Summary) -> impl Iterator<Item = String> {
    let returns = summary.time_to_return.map(|time| {
        let [median, p90, longest] =
            [time.median_seconds, time.p90_seconds, time.longest_seconds].map(span);
        format!(
            "Time to return after a fault: median {median}, 90% within {p90}, longest {longest}."
        )
    });
    let no_counts = (summary.nodes_with_job_counts == 0)
        .then(|| "No node gave counts of its batch jobs, which only root gets.".to_owned());
    returns.into_iter().chain(no_counts)
}

/// Those that have rows.
pub(super) fn sections(summary: &Summary) -> impl Iterator<Item = Section> {
    let offender = &["FAILURES", "CARD", "SLOT", "FAULTS"];
    let sections = [
        section(
            "Causes",
            &[
                "CAUSE",
                "NODE-HOURS",
                "DRAINS",
                "NODES",
                "STILL OUT",
                "MEDIAN RETURN",
                "MEANING",
            ],
            &summary.causes,
            cause_row,
        ),
        section(
            "Cards that failed more than once",
            offender,
            &summary.repeat_cards,
            offender_row,
        ),
        section(
            "Slots that failed more than once",
            offender,
            &summary.repeat_slots,
            offender_row,
        ),
        section(
            "Nodes on which unusually many users' jobs fail",
            &["NODE", "USERS WITH FAILED JOBS", "USUAL", "FAILED JOBS"],
            &summary.failing_jobs,
            failing_row,
        ),
    ];
    sections
        .into_iter()
        .filter(|section| !section.rows.is_empty())
}

fn section<T>(
    title: &str,
    columns: &'static [&'static str],
    all: &[T],
    row: fn(&T) -> Vec<String>,
) -> Section {
    let cut = (all.len() > ROWS_SHOWN)
        .then(|| format!(" (the first {ROWS_SHOWN} of {}; --json has all)", all.len()));
    Section {
        title: format!("{title}{}", cut.unwrap_or_default()),
        columns,
        rows: all.iter().take(ROWS_SHOWN).map(row).collect(),
    }
}

fn span(seconds: f64) -> String {
    roughly(Duration::try_from_secs_f64(seconds).unwrap_or_default())
}

fn cause_row(cause: &Cause) -> Vec<String> {
    vec![
        cause.cause.clone(),
        format!("{:.1}", cause.node_hours),
        cause.drains.to_string(),
        cause.nodes.to_string(),
        cause.still_drained.to_string(),
        reading(
            cause.time_to_return.map(|time| span(time.median_seconds)),
            "",
        ),
        cause.meaning.clone().unwrap_or_default(),
    ]
}

fn offender_row(offender: &Offender) -> Vec<String> {
    let lists = [&offender.cards, &offender.slots, &offender.faults];
    let lists = lists.map(|list| Vec::from_iter(list.iter().cloned()).join(", "));
    once(offender.failures.to_string()).chain(lists).collect()
}

fn failing_row(
    FailingNode {
        node,
        counts,
        usual_share,
    }: &FailingNode,
) -> Vec<String> {
    vec![
        node.clone(),
        format!("{} of {}", counts.users_with_failed_jobs, counts.users),
        format!("{:.1}", usual_share * f64::from(counts.users)),
        format!("{} of {}", counts.failed_jobs, counts.jobs),
    ]
}
