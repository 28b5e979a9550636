use std::sync::Arc;

use gpunode_core::config::Config;

use crate::{platform::Platform, worker::Unkillable};

/// What a collector or test runner needs besides its own arguments.
#[derive(Clone)]
pub struct Context {
    pub platform: Arc<dyn Platform>,
    pub config: Arc<Config>,
    pub(crate) unkillable: Arc<Unkillable>,
}

impl Context {
    pub fn new(platform: Arc<dyn Platform>, config: Config) -> Self {
        Self {
            platform,
            config: Arc::new(config),
            unkillable: Arc::default(),
        }
    }
}
