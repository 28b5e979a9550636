//! The versions of the CUDA toolkits, which may lie on a shared disk that hangs.

use std::{collections::BTreeMap, time::Duration};

use gpunode_core::toolchain::Settings;
use serde::{Deserialize, Serialize};

use super::launch;
use crate::{
    Context, Stop,
    observe::toolkits,
    platform::Platform,
    worker::{Link, Task, supervise},
};

const SILENCE: Duration = Duration::from_secs(10);

#[derive(Serialize, Deserialize)]
pub(super) struct ReadToolkits(Settings);

impl Task for ReadToolkits {
    const NAME: &str = "toolkits";
    type Update = BTreeMap<String, String>;

    fn run(self, platform: &dyn Platform, link: &Link<Self::Update>) {
        link.send(&toolkits::versions(platform, &self.0));
    }
}

pub(super) fn read(context: &Context, stop: &Stop) -> Result<BTreeMap<String, String>, String> {
    let task = ReadToolkits(context.config.toolchain.clone());
    let mut versions = None;
    let launch = launch("toolkits", SILENCE);
    let ending = supervise(context, &task, &launch, stop, |read| versions = Some(read));
    versions.ok_or_else(|| {
        tracing::warn!("cannot read the versions of the CUDA toolkits: {ending}");
        ending.to_string()
    })
}
