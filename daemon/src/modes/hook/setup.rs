//! The config, and the node's standing, as far as a hook can make them out.

use std::{fs, path::Path, sync::Arc};

use gpunode_core::{
    config::Config,
    report::Verdict,
    scheduler::{GpuOrder, Standing},
};

use super::own_check;
use crate::{
    Context, config,
    os::{clock, files::read_json},
    platform::Platform,
    store::StandingFiles,
};

pub(super) struct Setup {
    pub context: Context,
    pub config_trouble: Option<String>,
}

impl Setup {
    pub(super) fn load(platform: &Arc<dyn Platform>, named: Option<&Path>) -> Self {
        let (config, config_trouble) = match config::load(&**platform, named) {
            Ok(loaded) => (loaded.config, None),
            Err(error) => {
                let main = platform.path("/etc/gpunode/gpunode.toml");
                (
                    salvage(named.unwrap_or(&main)),
                    Some(format!("bad config: {error}")),
                )
            }
        };
        Self {
            context: Context::new(Arc::clone(platform), config),
            config_trouble,
        }
    }

    /// The word of a running daemon.
    pub(super) fn snapshot(&self) -> Option<Standing> {
        let boot_id = self.context.platform.boot_id().ok();
        read_json(&self.context.config.paths.snapshot())
            .filter(|snapshot: &Standing| snapshot.is_fresh(boot_id.as_deref(), clock::now()))
    }

    /// A drain by the daemon, whether or not it still runs.
    pub(super) fn known_drain(&self) -> Option<Standing> {
        self.published()
            .filter(|standing| standing.verdict == Verdict::Drained)
    }

    fn published(&self) -> Option<Standing> {
        self.snapshot().or_else(|| self.standing_drain())
    }

    fn standing_drain(&self) -> Option<Standing> {
        let reason = match StandingFiles::new(&self.context.config.paths).drain_reason() {
            Ok(reason) => reason?,
            Err(error) => return Some(Standing::new(Verdict::Unknown, error.to_string())),
        };
        let reason = if reason.is_empty() {
            "drained"
        } else {
            &reason
        };
        Some(Standing::new(
            Verdict::Drained,
            format!("{reason} (gpunoded is not running)"),
        ))
    }

    pub(super) fn standing(&self) -> Standing {
        // A running daemon keeps its last good config, so its word stands over a bad file.
        self.published()
            .unwrap_or_else(|| match &self.config_trouble {
                Some(trouble) => Standing::new(Verdict::Unknown, trouble),
                None => own_check::take(&self.context),
            })
    }
}

/// The few settings that a hook must not lose to a typing error elsewhere, read line by line:
/// without them it would miss a standing drain, and claim GPUs where no test looks.
fn salvage(main: &Path) -> Config {
    let drop_ins = fs::read_dir(main.with_file_name("conf.d"))
        .into_iter()
        .flatten()
        .flatten();
    let mut files: Vec<_> = drop_ins
        .filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."))
        .map(|entry| entry.path())
        .filter(|file| file.extension().is_some_and(|ending| ending == "toml"))
        .collect();
    files.sort();
    files.insert(0, main.to_owned());

    let mut config = Config::default();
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
