//! Takes one rank through the collectives, in step with the others.

use std::time::Instant;

use gpunode_core::{
    burn::{Halt, Mismatch},
    collective::{Collective, RankReport, Timing, Workload, Wrong, partner_in},
};

use super::{Call, Communicator, layout::Layout};
use crate::burn::{
    device::{Addends, Device, Kernel, POISON, Program, Region, Result, Tally},
    pattern::derive,
    trial::{Allocation, read_words},
};

/// Sizes at which NCCL uses each of its three protocols, as powers of two. On a small GPU they are
/// these fractions of the largest.
const SIZES: [(u32, u64); 3] = [(13, 16), (22, 4), (LARGEST, 1)];
const LARGEST: u32 = 28;
/// A vote that a faulty link has spoilt cannot make the largest size smaller than this.
const LEAST_LARGEST: u32 = 12;
/// The buffers for this many of the largest calls take an eighth of the memory at most.
const LARGEST_CALLS: u64 = 8;
const MEMORY_PER_BYTE: u64 = 2 * LARGEST_CALLS * 8;
const MOST_CALLS: u64 = 20;

pub trait Watcher {
    /// Hears that the rank is about to wait for the others.
    fn begin_wait(&self, so_far: &RankReport);
    /// An error ends the wait, and the test.
    fn keep_waiting(&self) -> Result<()>;
}

pub struct Rank<'a> {
    pub device: &'a dyn Device,
    pub rank: usize,
    pub ranks: usize,
    /// The same on all ranks.
    pub seed: u64,
    pub watcher: &'a dyn Watcher,
}

impl Rank<'_> {
    /// Goes on after wrong data, since only the pattern of all of it shows who is to blame.
    pub fn run(
        &self,
        communicator: &dyn Communicator,
        workload: &Workload,
        report: &mut RankReport,
    ) -> Result<()> {
        // A load waits for running kernels, and so for the other ranks.
        self.device.load(Program::Addends)?;
        // Nothing is freed, since that too would wait for a collective that hangs.
        let allocate = |bytes| Allocation::new(self.device, bytes).map(Allocation::keep);
        let mut round = Round {
            me: self,
            communicator,
            report,
            votes: allocate(4 * (1 + self.ranks as u64))?,
            tallies: allocate(self.ranks as u64 * Tally::BYTES)?,
            buffers: Region::default(),
            calls: 0,
            unconfirmed: Vec::new(),
        };
        let fits = (self.device.facts().memory_bytes / MEMORY_PER_BYTE).ilog2();
        let largest = 1 << round.least(fits.min(LARGEST))?.max(LEAST_LARGEST);
        round.buffers = allocate(2 * LARGEST_CALLS * largest)?;

        let layouts = self.layouts(workload, largest);
        // The first call of each kind makes its connections, and is not timed.
        for layout in &layouts {
            round.batch(layout, 1)?;
        }
        let start = Instant::now();
        loop {
            layouts.iter().try_for_each(|layout| round.timed(layout))?;
            let goes_on = start.elapsed() < workload.duration && round.report.wrong.is_empty();
            if round.least(goes_on.into())? == 0 {
                return Ok(());
            }
        }
    }

    fn layouts(&self, workload: &Workload, largest: u64) -> Vec<Layout> {
        let of = |&collective: &Collective| {
            let layout = |bytes| Layout::new(collective, bytes, self.rank, self.ranks);
            if collective == Collective::SendReceive {
                let partner = |turn| partner_in(turn, self.rank, self.ranks);
                let turn = |turn| layout(largest / 4).with_partner(partner(turn));
                Vec::from_iter((0..self.ranks).map(turn))
            } else {
                let size = |(power, fraction): (u32, u64)| (largest / fraction).min(1 << power);
                SIZES.map(size).map(layout).into()
            }
        };
        workload.collectives.iter().flat_map(of).collect()
    }
}

struct Round<'a> {
    me: &'a Rank<'a>,
    communicator: &'a dyn Communicator,
    report: &'a mut RankReport,
    /// This rank's, and then everyone's.
    votes: Region,
    tallies: Region,
    buffers: Region,
    /// So far, which gives each its own seed.
    calls: u64,
    /// From the last batch. A rank that aborts can leave stale data in the others' results, so they
    /// count only once all ranks have come through another wait.
    unconfirmed: Vec<Wrong>,
}

impl Round<'_> {
    fn wait_for(&mut self, calls: &[Call]) -> Result<f64> {
        let Rank {
            device, watcher, ..
        } = *self.me;
        device.synchronize()?;
        self.report.waits += 1;
        watcher.begin_wait(self.report);
        let seconds = self
            .communicator
            .run(device, calls, &|| watcher.keep_waiting())?;
        for wrong in self.unconfirmed.drain(..) {
            self.report.add_wrong(wrong);
        }
        Ok(seconds)
    }

    /// The least of all ranks' numbers. No rank leaves before all have come.
    fn least(&mut self, own: u32) -> Result<u32> {
        let call = Call {
            collective: Collective::AllGather,
            partner: self.me.rank,
            send: self.votes.slice(0, 4),
            receive: self.votes.slice(4, self.votes.bytes - 4),
        };
        self.me
            .device
            .write(call.send.address, &own.to_le_bytes())?;
        self.wait_for(&[call])?;
        let mut votes = vec![0; self.me.ranks];
        let bytes = bytemuck::cast_slice_mut(&mut votes);
        self.me.device.read(call.receive.address, bytes)?;
        Ok(votes.into_iter().fold(own, u32::min))
    }

    fn timed(&mut self, layout: &Layout) -> Result<()> {
        let most = match layout.collective {
            // There is a batch for each rank.
            Collective::SendReceive => LARGEST_CALLS / 2,
            _ => MOST_CALLS,
        };
        let room = 2 * layout.bytes().next_multiple_of(Region::ALIGNMENT);
        let calls = (self.buffers.bytes / room).min(most);
        let seconds = self.batch(layout, calls)?;
        let is_pair = layout.collective == Collective::SendReceive;
        if !is_pair || layout.partner != self.me.rank {
            self.report.add_timing(Timing {
                collective: layout.collective,
                partner: is_pair.then_some(layout.partner),
                bytes: layout.bytes(),
                calls,
                seconds,
            });
        }
        Ok(())
    }

    /// Makes `count` calls, verifies them, and gives the seconds that they took.
    fn batch(&mut self, layout: &Layout, count: u64) -> Result<f64> {
        let (device, mut free) = (self.me.device, self.buffers);
        let (mut calls, mut contents) = (Vec::new(), Vec::new());
        for _ in 0..count {
            self.calls += 1;
            let seed = derive(self.me.seed, self.calls);
            let sent = layout.sent(free.take(layout.bytes()).address, seed);
            let received = layout.received(free.take(layout.bytes()).address, seed);
            device.launch(Kernel::Addends(sent))?;
            // What an earlier run with the same seed left here must not pass for a result.
            device.fill(region_of(&received), POISON)?;
            contents.push((sent, received));
            calls.push(Call {
                collective: layout.collective,
                partner: layout.partner,
                send: region_of(&sent),
                receive: region_of(&received),
            });
        }
        // All start together, so that no rank times its wait for another's checking.
        self.least(0)?;
        let seconds = self.wait_for(&calls)?;
        let rank = self.me.rank;
        for (sent, received) in contents {
            // A GPU that spoils its own input must not pass the blame to those who receive it.
            self.verify(layout, sent, |_| Some(rank))?;
            self.verify(layout, received, |segment| layout.sender_of(segment))?;
        }
        Ok(seconds)
    }

    fn verify(
        &mut self,
        layout: &Layout,
        job: Addends,
        sender_of: impl Fn(u64) -> Option<usize>,
    ) -> Result<()> {
        let (device, tallies) = (
            self.me.device,
            self.tallies.slice(0, job.segments * Tally::BYTES),
        );
        device.fill(tallies, 0)?;
        device.launch(Kernel::Addends(Addends {
            tallies: tallies.address,
            ..job
        }))?;
        for (segment, words) in (0..).zip(read_words(device, tallies)?.chunks(Tally::WORDS)) {
            let tally = Tally::from_words(words);
            if tally.checked != job.elements {
                let Tally { checked, .. } = tally;
                let elements = job.elements;
                return Err(Halt::Broken(format!(
                    "a kernel checked {checked} of {elements} elements"
                )));
            }
            self.report.verified_bytes += 4 * tally.checked;
            if tally.wrong > 0 {
                let element = segment * job.elements + tally.index;
                let expected = job.element(segment, tally.index).to_bits();
                let what = format!(
                    "{} of {} bytes: element {element}",
                    layout.collective,
                    layout.bytes()
                );
                self.unconfirmed.push(Wrong {
                    collective: layout.collective,
                    sender: sender_of(segment),
                    elements: tally.wrong,
                    first: Mismatch::new(what).bits(expected.into(), tally.actual),
                });
            }
        }
        Ok(())
    }
}

fn region_of(job: &Addends) -> Region {
    Region {
        address: job.address,
        bytes: 4 * job.elements * job.segments,
    }
}
