//! The schedule entry for which the site lets the node be drained.

use crate::{
    config::Config,
    owed::{Debt, Owed},
    rules::Assessment,
    schedule::{Calendar, ScheduleEntry, Timetable},
    time::Moment,
};

pub(crate) fn overdue_entry<'a>(
    config: &'a Config,
    (timetable, calendar): (&Timetable, Calendar<'_>),
    owed: &Owed,
    seen: Option<&Assessment>,
    now: Moment,
) -> Option<&'a str> {
    // A drain would never end if the run cannot start on an empty node either.
    let can_start = |entry: &ScheduleEntry| {
        seen.is_none_or(|seen| seen.driver_answers) || !entry.request().needs_gpu()
    };
    let is_payable = |debt: &&Debt| {
        let is_here = |seen: &Assessment| {
            seen.gpus_of(debt.subject())
                .iter()
                .any(|gpu| gpu.can_be_tested())
        };
        !debt.was_tried() && (seen.is_none_or(is_here) || !debt.proof().needs_gpu())
    };
    let is_overdue = |(name, entry): &(&String, &ScheduleEntry)| {
        entry.drain_when_overdue.is_some_and(|limit| {
            let by_clock = timetable
                .open(name, entry, &calendar, now.wall)
                .map(|pending| pending.since);
            let debts = owed
                .all()
                .iter()
                .filter(|debt| debt.cause().entry() == Some(name));
            let mut due = debts.filter(is_payable).map(Debt::since).chain(by_clock);
            can_start(entry) && due.any(|since| now.since(since) >= limit.0)
        })
    };
    config
        .jobs
        .iter()
        .find(is_overdue)
        .map(|(name, _)| name.as_str())
        .filter(|_| !config.node.observe_only)
}
