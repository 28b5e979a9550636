//! Reads a bad config line by line.

use std::{fs, path::Path};

use gpunode_core::{config::Config, scheduler::GpuOrder};

use super::{drop_ins, usual_paths};
use crate::platform::Platform;

/// The few settings that must not be lost to a typing error elsewhere: without them a hook would
/// miss a standing drain, and claim GPUs where no test looks.
pub(super) fn salvage(platform: &dyn Platform, main: &Path) -> Config {
    let mut files = vec![main.to_owned()];
    files.extend(drop_ins(main).unwrap_or_default());

    let mut config = Config {
        paths: usual_paths(platform),
        ..Config::default()
    };
    config.scheduler.gpu_order = GpuOrder::Other;
    for bytes in files
        .iter()
        .filter(|file| file.is_file())
        .filter_map(|file| fs::read(file).ok())
    {
        let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
        for line in text
            .lines()
            .filter_map(|line| line.parse::<toml::Table>().ok())
        {
            let value = |table: &str, key: &str| {
                line.get(key)
                    .or(line.get(table).and_then(|inner| inner.get(key)))?
                    .as_str()
            };
            let folder = |key| {
                value("paths", key)
                    .map(Path::new)
                    .filter(|path| path.is_absolute())
            };
            if let Some(folder) = folder("state-dir") {
                config.paths.state_dir = folder.into();
            }
            if let Some(folder) = folder("runtime-dir") {
                config.paths.runtime_dir = folder.into();
            }
            if let Some(Ok(policy)) = value("scheduler", "on-unknown").map(str::parse) {
                config.scheduler.on_unknown = policy;
            }
            if let Some(name) = value("scheduler", "node-name") {
                config.scheduler.node_name = Some(name.into());
            }
        }
    }
    config
}
