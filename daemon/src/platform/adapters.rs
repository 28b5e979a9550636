//! InfiniBand and RoCE adapters, as far as the tests use them.

use std::time::Duration;

pub trait Adapters {
    /// Says why this node has no verbs, if so.
    fn load_verbs(&self) -> Result<(), String>;

    /// How much memory this process may register with adapters.
    fn lockable_bytes(&self) -> u64;

    /// It registers a buffer of `words`, and as many for the peer to write and read.
    fn open_endpoint(
        &self,
        adapter: &str,
        port: u8,
        words: usize,
    ) -> Result<Box<dyn Endpoint>, String>;
}

/// One end of a reliable connection.
pub trait Endpoint: Send {
    /// One short line, from which a peer can connect.
    fn address(&self) -> String;

    fn connect(&mut self, peer: &str) -> Result<(), String>;

    fn buffer(&mut self) -> &mut [u64];

    /// Moves the first `words` of the buffer, and gives the time that it took. It waits for as long
    /// as `may_wait` says. After an error, the endpoint is of no more use.
    fn transfer(
        &mut self,
        operation: Operation,
        words: usize,
        may_wait: &mut dyn FnMut() -> bool,
    ) -> Result<Duration, String>;
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Operation {
    /// From the buffer to the peer.
    Write,
    Read,
}

/// The error of a transfer that could wait no longer.
pub const NO_ANSWER: &str = "no answer in time";
