//! `pcie` and `peer`: copies, each of a fresh pattern that is verified where it arrives.

use gpunode_core::burn::{Halt, Mismatch, PeerCopy};

use super::{
    device::{Device, Region, Result},
    memory::Checker,
    pattern::{Pattern, derive},
    trial::{Allocation, Trial, size},
};

/// Crosses even a Gen1 x4 link within a batch.
const MOST_BYTES: u64 = 64 << 20;

/// A device's buffers for copies.
struct Port<'a> {
    device: &'a dyn Device,
    checker: Checker<'a>,
    inbound: Allocation<'a>,
    outbound: Allocation<'a>,
}

impl<'a> Port<'a> {
    fn new(device: &'a dyn Device, bytes: u64) -> Result<Self> {
        let port = Self {
            device,
            checker: Checker::new(device)?,
            inbound: Allocation::new(device, bytes)?,
            outbound: Allocation::new(device, bytes)?,
        };
        // What an earlier run with the same seed left here must not pass for a copy.
        device.fill(port.inbound.region, 0)?;
        device.synchronize()?;
        Ok(port)
    }

    fn load(&self, pattern: Pattern) -> Result<Region> {
        self.checker
            .pass(self.outbound.region, Pattern::NONE, pattern)?;
        Ok(self.outbound.region)
    }

    fn verify_arrival(&self, pattern: Pattern) -> Result<()> {
        self.checker
            .pass(self.inbound.region, pattern, Pattern::NONE)
    }
}

fn buffer_bytes(device: &dyn Device) -> u64 {
    (device.facts().memory_bytes / 8 / Region::ALIGNMENT * Region::ALIGNMENT).min(MOST_BYTES)
}

pub(super) fn run_pcie(trial: &mut Trial<'_>) -> Result<()> {
    let (device, bytes) = (trial.device, buffer_bytes(trial.device));
    let port = Port::new(device, bytes)?;
    let mut host = device.pin(bytes as usize / 8)?;
    let (mut from_seconds, mut to_seconds, mut rounds) = (0.0, 0.0, 0);
    while rounds == 0 || !trial.time_is_up() {
        let pattern = Pattern::random(derive(trial.seed, rounds));
        let outbound = port.load(pattern)?;
        trial.start_work()?;
        device.read(outbound.address, bytemuck::cast_slice_mut(&mut host))?;
        let credited = trial.credit(bytes as f64);
        verify_on_host(&host, pattern)?;
        from_seconds += credited?;

        trial.start_work()?;
        device.write(port.inbound.region.address, bytemuck::cast_slice(&host))?;
        device.synchronize()?;
        let credited = trial.credit(bytes as f64);
        port.verify_arrival(pattern).map_err(|halt| match halt {
            Halt::Mismatch(mismatch) => Mismatch {
                what: format!("copy to the GPU: {}", mismatch.what),
                ..*mismatch
            }
            .into(),
            other => other,
        })?;
        to_seconds += credited?;
        rounds += 1;
    }
    let moved = rounds * bytes;
    trial.metric("bytes_tested", 2.0 * moved as f64);
    trial.metric("from_device_gb_per_s", moved as f64 / from_seconds / 1e9);
    trial.metric("to_device_gb_per_s", moved as f64 / to_seconds / 1e9);
    trial.measured.coverage = format!("{} verified in each direction", size(moved));
    Ok(())
}

fn verify_on_host(words: &[u64], pattern: Pattern) -> Result<()> {
    match (0..)
        .zip(words)
        .find(|&(index, &word)| word != pattern.word(index))
    {
        None => Ok(()),
        Some((index, &word)) => {
            let what = format!("copy from the GPU: wrong bits in word {index}");
            Err(Mismatch::new(what).bits(pattern.word(index), word).into())
        }
    }
}

/// Goes through every pair even after a wrong copy, since the pattern of failures shows the culprit.
pub(super) fn run_peer(trial: &mut Trial<'_>, devices: &[Box<dyn Device>]) -> Result<()> {
    let bytes = devices
        .iter()
        .map(|device| buffer_bytes(device.as_ref()))
        .min()
        .unwrap_or(0);
    let mut ports = Vec::new();
    for (place, device) in devices.iter().enumerate() {
        trial.measured.peers_at_work = vec![place];
        ports.push(Port::new(device.as_ref(), bytes)?);
    }
    for (from, port) in ports.iter().enumerate() {
        for to in (0..ports.len()).filter(|&to| to != from) {
            trial.pulse()?;
            trial.measured.peers_at_work = vec![from, to];
            let direct = port.device.connect(to)?;
            let copy = PeerCopy {
                from,
                to,
                direct,
                bytes: 0,
                seconds: 0.0,
                mismatch: None,
            };
            trial.measured.peer_copies.push(copy);
        }
    }

    let pairs = trial.measured.peer_copies.len();
    for round in 0.. {
        let ended = (0..pairs).try_for_each(|pair| {
            let pattern = Pattern::random(derive(trial.seed, (round * pairs + pair) as u64));
            let copy = &mut trial.measured.peer_copies[pair];
            trial.measured.peers_at_work = vec![copy.from, copy.to];
            copy_between(&ports, copy, pattern)?;
            trial.measured.work += bytes as f64;
            trial.pulse()
        });
        if let Some(mismatch) = trial
            .measured
            .peer_copies
            .iter()
            .find_map(|copy| copy.mismatch.clone())
        {
            return Err(mismatch.into());
        }
        ended?;
        if trial.time_is_up() {
            break;
        }
    }
    trial.measured.peers_at_work.clear();
    let direct = trial
        .measured
        .peer_copies
        .iter()
        .filter(|copy| copy.direct)
        .count();
    trial.metric("bytes_tested", trial.measured.work);
    trial.measured.coverage = format!(
        "copies verified on all {pairs} paths between {} GPUs, {direct} of them direct",
        ports.len()
    );
    Ok(())
}

fn copy_between(ports: &[Port<'_>], copy: &mut PeerCopy, pattern: Pattern) -> Result<()> {
    let (from, to) = (&ports[copy.from], &ports[copy.to]);
    let outbound = from.load(pattern)?;
    let start = from.device.clock();
    from.device.copy(to.inbound.region.address, outbound)?;
    from.device.synchronize()?;
    to.device.synchronize()?;
    copy.seconds += from.device.clock() - start;
    copy.bytes += outbound.bytes;
    match to.verify_arrival(pattern) {
        Err(Halt::Mismatch(mismatch)) => copy.mismatch = Some(*mismatch),
        other => other?,
    }
    Ok(())
}
