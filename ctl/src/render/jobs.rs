//! `jobs`: what ran last, and what runs next.

use gpunode_core::node::{ScheduleListing, ScheduleRow};

use super::{Clock, heading, reading, table};

pub(crate) fn list(list: &ScheduleListing, clock: &Clock) -> String {
    let titles = heading(&["JOB", "TESTS", "WHEN", "LAST", "NEXT"]);
    let mut text =
        table(std::iter::once(titles).chain(list.jobs.iter().map(|job| row(job, clock))));
    if let Some(job) = &list.running {
        text += &format!(
            "\nRunning: {} (job {}), {:.0}%, {}\n",
            job.name,
            job.id,
            job.done * 100.0,
            job.doing
        );
    }
    for job in &list.jobs {
        if let Some(why) = &job.waiting {
            text += &format!("\nThe {} job is due, but {why}.\n", job.name);
        }
    }
    if let Some(why) = &list.held_back {
        text += &format!("\nHeld back: {why}.\n");
    }
    text
}

fn row(job: &ScheduleRow, clock: &Clock) -> Vec<String> {
    let tests: Vec<String> = job.tests.iter().map(ToString::to_string).collect();
    let last = job.last.as_ref().map(|last| {
        let outcome = if last.interrupted {
            "interrupted"
        } else {
            last.outcome.word()
        };
        format!("{outcome}, {} ago", clock.distance(last.finished))
    });
    let next = match (job.took_node_down, job.owed_since, job.next) {
        (Some(_), ..) => Some(format!(
            "the node went down under it; gpunodectl clear {}",
            gpunode_core::catalogue::host_down_id(&job.name)
        )),
        _ if job.waiting.is_some() => Some("due".into()),
        (_, Some(since), _) => Some(format!("due for {}", clock.distance(since))),
        (.., Some(next)) if next <= clock.now => Some("due".into()),
        (.., next) => {
            next.map(|next| format!("{} (in {})", clock.time(next), clock.distance(next)))
        }
    };
    vec![
        job.name.clone(),
        reading(Some(tests.join(" ")).filter(|tests| !tests.is_empty()), ""),
        job.when.clone(),
        reading(last, ""),
        reading(next, ""),
    ]
}
