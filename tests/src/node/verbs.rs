//! A stand-in for libibverbs. The memory that a peer may touch is a file, so it also works between
//! the processes of two simulated nodes. Its times are computed, so a loaded machine changes no rate.

use std::{fs::File, io, os::unix::fs::FileExt, path::PathBuf, thread, time::Duration};

use gpunode_core::{network::LinkLayer, text::leading_digits};
use gpunoded::platform::{Adapters, Endpoint, NO_ANSWER, Operation};
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use super::SimNode;

const SHARE_OF_LINK: f64 = 0.95;
const USUAL_LINK_GBPS: f64 = 400.0;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum AdapterFault {
    /// At most so many Gb/s.
    Slow(f64),
    /// The same, but not from the port to itself.
    SlowCable(f64),
    /// It flips one bit of each write.
    Wrong,
    /// It completes each read without doing it.
    DropsReads,
    /// Transfers end with an error.
    Dead,
    /// The same, but not from the port to itself.
    Isolated,
    /// Transfers never end.
    Silent,
    /// It cannot be opened.
    Closed,
    /// Its queue pairs cannot be connected, as on an Ethernet port without RoCE.
    Unconnectable,
}

impl SimNode {
    /// Without this, the node has no libibverbs.
    pub fn install_verbs(&self) -> io::Result<()> {
        self.set_memlock(64 << 20)
    }

    /// Installs libibverbs, and sound ports of 400 Gb/s from `mlx5_0` on.
    pub fn add_rdma_ports(&self, count: usize) -> io::Result<()> {
        (0..count).try_for_each(|number| self.fit_adapter(number, LinkLayer::Infiniband))?;
        self.install_verbs()
    }

    pub fn set_memlock(&self, bytes: u64) -> io::Result<()> {
        self.write("/sim/verbs/memlock", bytes)
    }

    /// `None` mends it. Connections that are open keep the fault that they began with.
    pub fn set_adapter_fault(&self, adapter: &str, fault: Option<AdapterFault>) -> io::Result<()> {
        self.write(
            &format!("/sim/verbs/{adapter}"),
            serde_json::to_string(&fault)?,
        )
    }
}

impl Adapters for SimNode {
    fn load_verbs(&self) -> Result<(), String> {
        let installed = self.read("/sim/verbs/memlock").map(drop);
        installed.map_err(|_| "cannot load libibverbs, which is part of rdma-core".into())
    }

    fn lockable_bytes(&self) -> u64 {
        self.read("/sim/verbs/memlock")
            .map_or(0, |bytes| bytes.parse().unwrap_or(0))
    }

    fn open_endpoint(
        &self,
        adapter: &str,
        port: u8,
        words: usize,
    ) -> Result<Box<dyn Endpoint>, String> {
        self.load_verbs()?;
        let fault = self.read(&format!("/sim/verbs/{adapter}")).ok();
        let fault = fault.and_then(|text| serde_json::from_str(&text).ok()?);
        if fault == Some(AdapterFault::Closed) {
            return Err("cannot open it: Permission denied".into());
        }
        let port = format!("/sys/class/infiniband/{adapter}/ports/{port}");
        let rate = self.read(&format!("{port}/rate")).unwrap_or_default();
        let memory =
            NamedTempFile::with_prefix("gpunode-sim-rdma-").map_err(|error| error.to_string())?;
        Ok(Box::new(SimEndpoint {
            own: Address {
                port: format!("{}{port}", self.root.display()),
                memory: memory.path().to_owned(),
                link_gbps: leading_digits(&rate).0.parse().unwrap_or(USUAL_LINK_GBPS),
                fault,
            },
            peer: None,
            buffer: vec![0; words],
            _memory: memory,
        }))
    }
}

#[derive(Serialize, Deserialize)]
struct Address {
    port: String,
    memory: PathBuf,
    link_gbps: f64,
    fault: Option<AdapterFault>,
}

struct SimEndpoint {
    own: Address,
    peer: Option<Address>,
    buffer: Vec<u64>,
    _memory: NamedTempFile,
}

impl Endpoint for SimEndpoint {
    fn address(&self) -> String {
        serde_json::json!(self.own).to_string()
    }

    fn connect(&mut self, peer: &str) -> Result<(), String> {
        if self.own.fault == Some(AdapterFault::Unconnectable) {
            return Err("cannot connect: Invalid argument".into());
        }
        self.peer = serde_json::from_str(peer).map_err(|error| error.to_string())?;
        Ok(())
    }

    fn buffer(&mut self) -> &mut [u64] {
        &mut self.buffer
    }

    fn transfer(
        &mut self,
        operation: Operation,
        words: usize,
        may_wait: &mut dyn FnMut() -> bool,
    ) -> Result<Duration, String> {
        const LOST: &str = "transport retry counter exceeded (vendor error 0x81)";
        let peer = self.peer.as_ref().ok_or("it is not connected")?;
        let bytes: &mut [u8] = bytemuck::cast_slice_mut(&mut self.buffer[..words]);
        let (mut gbps, uses_cable) = (
            self.own.link_gbps.min(peer.link_gbps) * SHARE_OF_LINK,
            peer.port != self.own.port,
        );
        let faults = [self.own.fault, peer.fault];
        for fault in faults.into_iter().flatten() {
            match fault {
                AdapterFault::Slow(most) => gbps = gbps.min(most),
                AdapterFault::SlowCable(most) if uses_cable => gbps = gbps.min(most),
                AdapterFault::Dead => return Err(LOST.into()),
                AdapterFault::Isolated if uses_cable => return Err(LOST.into()),
                AdapterFault::Silent => {
                    while may_wait() {
                        thread::sleep(Duration::from_millis(5));
                    }
                    return Err(NO_ANSWER.into());
                }
                _ => {}
            }
        }
        let has = |fault| faults.contains(&Some(fault));
        let memory = File::options().read(true).write(true).open(&peer.memory);
        let moved = memory.and_then(|memory| match operation {
            Operation::Write => {
                bytes[bytes.len() / 2] ^= u8::from(has(AdapterFault::Wrong));
                memory.write_all_at(bytes, 0)
            }
            Operation::Read if has(AdapterFault::DropsReads) => Ok(()),
            Operation::Read => memory.read_exact_at(bytes, 0),
        });
        moved.map_err(|_| LOST)?;
        Ok(Duration::from_secs_f64(
            8.0 * bytes.len() as f64 / (gbps * 1e9),
        ))
    }
}
