//! The real adapters, through libibverbs, which is loaded on first use.

#![allow(unsafe_code)]

mod abi;
mod address;
mod library;
mod queue_pair;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use super::{Adapters, Endpoint, Machine};

impl Adapters for Machine {
    fn load_verbs(&self) -> Result<(), String> {
        library::load().map(drop)
    }

    fn lockable_bytes(&self) -> u64 {
        let maximum = getrlimit(Resource::Memlock).maximum;
        let _ = setrlimit(
            Resource::Memlock,
            Rlimit {
                current: maximum,
                maximum,
            },
        );
        getrlimit(Resource::Memlock).current.unwrap_or(u64::MAX)
    }

    fn open_endpoint(
        &self,
        adapter: &str,
        port: u8,
        words: usize,
    ) -> Result<Box<dyn Endpoint>, String> {
        Ok(Box::new(queue_pair::QueuePair::open(
            library::load()?,
            adapter,
            port,
            words,
        )?))
    }
}
