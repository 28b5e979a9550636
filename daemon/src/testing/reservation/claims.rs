//! A file for each batch job on the node, from its prolog to its epilog.

use std::{
    io,
    path::{Path, PathBuf},
    time::Duration,
};

use gpunode_core::{
    config::Paths,
    scheduler::{Allocation, Kind, job_id},
};
use serde::{Deserialize, Serialize};

use super::list;
use crate::os::files::{make_folder, read_json};
use crate::{
    Context,
    os::{clock, files},
};

/// An epilog writes this file in the claims folder, to ask the daemon for a fresh look.
pub(super) const LOOK_AGAIN: &str = ".look-again";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Claim {
    pub scheduler: Kind,
    pub job: String,
    pub gpus: Allocation,
    boot_id: Option<String>,
    /// The uptime at which the job was last known to exist.
    confirmed: Duration,
}

pub(super) fn folder(paths: &Paths) -> PathBuf {
    paths.runtime_dir.join("claims")
}

/// This file exists once a prolog has made a claim here.
pub(super) fn prolog_mark(paths: &Paths) -> PathBuf {
    paths.state_dir.join("prolog-seen")
}

fn file(paths: &Paths, scheduler: Kind, job: &str) -> PathBuf {
    folder(paths).join(format!("{scheduler}-{job}"))
}

/// The `scheduler` job that this process runs for.
pub(crate) fn own_job(scheduler: Kind) -> Option<String> {
    job_id(scheduler, |name| std::env::var(name).ok())
}

/// Claims `gpus` for `job`, as only root and the daemon's user can.
pub(crate) fn make(
    context: &Context,
    scheduler: Kind,
    job: String,
    gpus: Allocation,
) -> io::Result<()> {
    let paths = &context.config.paths;
    let claim = Claim {
        scheduler,
        job,
        gpus,
        boot_id: context.platform.boot_id().ok(),
        confirmed: clock::now().uptime,
    };
    make_folder(&paths.runtime_dir)?;
    make_folder(&folder(paths))?;
    claim.write(paths)?;
    // After the claim, so that the daemon never trusts the prolog before it knows of this job.
    if !prolog_mark(paths).exists() {
        let _ = make_folder(&paths.state_dir)
            .and_then(|()| files::publish(&prolog_mark(paths), b""))
            .and_then(|()| ask_for_a_look(paths));
    }
    Ok(())
}

pub(crate) fn end(paths: &Paths, scheduler: Kind, job: &str) -> io::Result<()> {
    files::remove(&file(paths, scheduler, job))
}

pub(crate) fn ask_for_a_look(paths: &Paths) -> io::Result<()> {
    std::fs::write(folder(paths).join(LOOK_AGAIN), "")
}

/// The claims that stand now.
pub(crate) fn standing(context: &Context) -> Vec<Claim> {
    let files = list(&folder(&context.config.paths));
    files
        .iter()
        .filter_map(|file| Claim::read(context, &file.path))
        .collect()
}

/// Removes the claims that have outlived their boot or their lifetime.
pub(super) fn sweep(context: &Context) {
    for file in list(&folder(&context.config.paths)) {
        if read_json(&file.path).is_some_and(|claim: Claim| !claim.stands(context)) {
            let _ = files::remove(&file.path);
        }
    }
}

impl Claim {
    pub(super) fn read(context: &Context, path: &Path) -> Option<Self> {
        read_json(path).filter(|claim: &Self| claim.stands(context))
    }

    fn stands(&self, context: &Context) -> bool {
        self.boot_id == context.platform.boot_id().ok()
            && self.age() < context.config.scheduler.claim_lifetime.0
    }

    fn age(&self) -> Duration {
        clock::now().uptime.saturating_sub(self.confirmed)
    }

    fn write(&self, paths: &Paths) -> io::Result<()> {
        files::publish(
            &file(paths, self.scheduler, &self.job),
            &serde_json::to_vec(self)?,
        )
    }

    pub(super) fn is_for_this_process(&self) -> bool {
        own_job(self.scheduler).as_ref() == Some(&self.job)
    }

    /// Acts on the scheduler's word on whether the job is still there, unless a hook has touched
    /// the claim since it was read.
    pub(crate) fn settle(self, context: &Context, job_exists: bool) -> io::Result<()> {
        let paths = &context.config.paths;
        if read_json(&file(paths, self.scheduler, &self.job)).as_ref() != Some(&self) {
            Ok(())
        } else if !job_exists {
            end(paths, self.scheduler, &self.job)
        } else if self.age() > context.config.scheduler.claim_lifetime.0 / 2 {
            let confirmed = clock::now().uptime;
            Self { confirmed, ..self }.write(paths)
        } else {
            Ok(())
        }
    }
}

/// Whether this process is part of a batch job, whose claim keeps the daemon's tests off its GPUs.
pub fn inside_batch_job() -> bool {
    // Other tools set JOB_ID too, so Grid Engine is known by a second variable.
    let in_grid_engine = std::env::var_os("SGE_TASK_ID").is_some();
    let mut kinds = Kind::ALL
        .iter()
        .filter(|&&kind| kind != Kind::GridEngine || in_grid_engine);
    kinds.any(|&kind| own_job(kind).is_some())
}
