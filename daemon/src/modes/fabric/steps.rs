//! A run's steps on disk: a folder for each, made once and never changed but for the replies.
//!
//! | In folder N | Holds |
//! |---|---|
//! | `record` | the replies to step N-1. From the records, any member can work out the next step |
//! | `orders-G` | the orders of one group of members, so that none reads more than a few |
//! | `replies/` | a file from each member that has done its task |
//! | `notes/` | what the sides of a test tell each other |

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};
use gpunode_core::fabric::{Member, Order, Replies, Reply, Step};

use super::files;
use crate::os::threads::in_parallel;

const GROUP: usize = 64;
/// Each read is a round trip to the file server.
const READERS: usize = 16;

pub(super) struct Steps {
    pub folder: PathBuf,
}

impl Steps {
    fn path(&self, step: u64, name: &str) -> PathBuf {
        self.folder.join(step.to_string()).join(name)
    }

    /// `None` until the step has begun.
    pub(super) fn order(&self, step: u64, member: Member) -> Option<Order> {
        files::refresh(&self.folder);
        let group: Vec<Order> =
            files::read(&self.path(step, &format!("orders-{}", member / GROUP)))?;
        group.into_iter().nth(member % GROUP)
    }

    /// Does nothing if another member has begun the step.
    pub(super) fn begin(&self, step: u64, record: &Replies, orders: &Step) -> Result<()> {
        files::make_once(&self.folder.join(step.to_string()), |draft| {
            fs::create_dir(draft.join("replies"))?;
            fs::create_dir(draft.join("notes"))?;
            files::fill(&draft.join("record"), record)?;
            let mut groups = orders.0.chunks(GROUP).enumerate();
            groups.try_for_each(|(group, orders)| {
                files::fill(&draft.join(format!("orders-{group}")), &orders)
            })
        })
    }

    /// The replies that ended the step before `step`.
    pub(super) fn record(&self, step: u64) -> Result<Replies> {
        let file = self.path(step, "record");
        files::read(&file).with_context(|| format!("cannot read {}", file.display()))
    }

    fn reply_file(&self, step: u64, member: Member) -> PathBuf {
        self.path(step, &format!("replies/{member}"))
    }

    pub(super) fn reply(&self, step: u64, member: Member, reply: &Reply) -> Result<()> {
        files::write(&self.reply_file(step, member), reply)
    }

    /// Adds those that have come since the last call, for one listing and one read of each.
    pub(super) fn collect(&self, step: u64, replies: &mut Replies) {
        let names = files::names_in(&self.path(step, "replies"));
        let members = names.iter().filter_map(|name| name.parse().ok());
        let mut new = Vec::from_iter(
            members
                .filter(|member| !replies.contains_key(member))
                .map(|member| (member, None)),
        );
        in_parallel(&mut new, READERS, |(member, reply)| {
            *reply = files::read(&self.reply_file(step, *member))
        });
        replies.extend(
            new.into_iter()
                .filter_map(|(member, reply)| Some((member, reply?))),
        );
    }

    /// For a step that has ended, whose replies are in the next one's record.
    pub(super) fn remove_reply(&self, step: u64, member: Member) {
        let _ = fs::remove_file(self.reply_file(step, member));
    }

    pub(super) fn notes(&self, step: u64) -> PathBuf {
        self.path(step, "notes")
    }
}
