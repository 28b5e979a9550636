//! The settings to go by, whether or not the config is good.

use std::path::Path;

use gpunode_core::config::Config;

use super::{ConfigError, last_good, load, main_file, salvage::salvage};
use crate::platform::Platform;

pub struct InForce {
    pub config: Config,
    pub basis: Basis,
}

pub enum Basis {
    /// The config is good.
    Files,
    /// The last config that the daemon took on.
    LastGood(ConfigError),
    /// What single lines still say. It is enough to find the daemon, but not to judge the node.
    Salvaged(ConfigError),
}

impl InForce {
    pub fn find(platform: &dyn Platform, named: Option<&Path>) -> Self {
        let (config, basis) = match load(platform, named) {
            Ok(loaded) => (loaded.config, Basis::Files),
            Err(error) => match last_good::find(platform, named) {
                Some(config) => (config, Basis::LastGood(error)),
                None => (
                    salvage(platform, &main_file(platform, named)),
                    Basis::Salvaged(error),
                ),
            },
        };
        Self { config, basis }
    }
}
