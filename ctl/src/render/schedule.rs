//! `schedule`: what ran last, and what runs next.

use gpunode_core::node::{ScheduleListing, ScheduleRow};

use super::{Clock, heading, reading, table};

pub(crate) fn list(list: &ScheduleListing, clock: &Clock) -> String {
    let titles = heading(&["ENTRY", "TESTS", "WHEN", "LAST", "NEXT"]);
    let mut text =
        table(std::iter::once(titles).chain(list.jobs.iter().map(|entry| row(entry, clock))));
    if let Some(run) = &list.running {
        text += &format!(
            "\nRunning: {}, {:.0}%, {}\n",
            run.name,
            run.done * 100.0,
            run.doing
        );
    }
    for entry in &list.jobs {
        if let Some(why) = &entry.waiting {
            text += &format!("\nThe {} run is due, but {why}.\n", entry.name);
        }
    }
    if let Some(why) = &list.held_back {
        text += &format!("\nHeld back: {why}.\n");
    }
    text
}

fn row(entry: &ScheduleRow, clock: &Clock) -> Vec<String> {
    let tests: Vec<String> = entry.tests.iter().map(ToString::to_string).collect();
    let last = entry.last.as_ref().map(|last| {
        let outcome = if last.interrupted {
            "interrupted"
        } else {
            last.outcome.word()
        };
        format!("{outcome}, {} ago", clock.distance(last.finished))
    });
    let next = match (entry.took_node_down, entry.owed_since, entry.next) {
        (Some(_), ..) => Some(format!(
            "the node went down under it; gpunodectl clear {}",
            gpunode_core::catalogue::host_down_id(&entry.name)
        )),
        _ if entry.waiting.is_some() => Some("due".into()),
        (_, Some(since), _) => Some(format!("due for {}", clock.distance(since))),
        (.., Some(next)) if next <= clock.now => Some("due".into()),
        (.., next) => {
            next.map(|next| format!("{} (in {})", clock.time(next), clock.distance(next)))
        }
    };
    vec![
        entry.name.clone(),
        reading(Some(tests.join(" ")).filter(|tests| !tests.is_empty()), ""),
        entry.when.clone(),
        reading(last, ""),
        reading(next, ""),
    ]
}
