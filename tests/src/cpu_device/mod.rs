//! The device under the burn-in tests: a CPU implementation with plantable faults.
//!
//! It has 512 KiB of memory and four SMs. Its clock is a model that advances with the work done,
//! so its rates are the same on every machine, and are not measurements.

mod faults;
mod kernels;
mod memory;
mod product;

use std::{
    cell::{Cell, RefCell},
    collections::HashSet,
    mem::{Discriminant, discriminant},
    path::PathBuf,
    rc::Rc,
    thread,
    time::{Duration, Instant},
};

pub use faults::DeviceFault;
use gpunode_core::burn::Halt;
use gpunode_kernels::burn::device::{Device, Facts, Kernel, Pinned, Product, Region, Result, Spin};
use memory::Memory;

use crate::node::SimNode;

const MEMORY_BYTES: u64 = 512 << 10;
const OPERATIONS_PER_SECOND: f64 = 5e13;
const MEMORY_BYTES_PER_SECOND: f64 = 3e12;
const LINK_BYTES_PER_SECOND: f64 = 5e10;

impl gpunoded::job::Devices for SimNode {
    fn open_devices(&self, uuids: &[String], _: &[PathBuf]) -> Result<Vec<Box<dyn Device>>> {
        assert_eq!(std::env::var("CUDA_VISIBLE_DEVICES"), Ok(uuids.join(",")));
        let memory = Rc::new(Memory::new(uuids.len(), MEMORY_BYTES));
        let open = |(ordinal, uuid): (usize, &String)| {
            let gpu = (0..self.gpu_count()).find(|&gpu| self.answers_to(gpu, uuid));
            let gpu = gpu.ok_or_else(|| cuda_error(100))?;
            Ok(Box::new(CpuDevice::open(self, gpu, ordinal, &memory)?) as Box<dyn Device>)
        };
        uuids.iter().enumerate().map(open).collect()
    }

    fn time_scale(&self) -> f64 {
        0.002
    }
}

impl SimNode {
    /// The CPU device of `gpu`, for running a test in this process.
    pub fn cpu_device(&self, gpu: usize) -> Result<Box<dyn Device>> {
        let memory = Rc::new(Memory::new(1, MEMORY_BYTES));
        Ok(Box::new(CpuDevice::open(self, gpu, 0, &memory)?))
    }

    /// The pid of the worker that last did work on `gpu`.
    pub fn device_user(&self, gpu: usize) -> Option<u32> {
        self.reading(gpu, "device-user")?.parse().ok()
    }

    fn answers_to(&self, gpu: usize, uuid: &str) -> bool {
        let instances =
            (0..).map_while(|instance| self.reading(gpu, &format!("mig-uuid-{instance}")));
        instances
            .chain(self.reading(gpu, "uuid"))
            .any(|own| own == uuid)
    }
}

fn cuda_error(code: u32) -> Halt {
    let name = "simulated".into();
    Halt::Cuda { code, name }
}

struct CpuDevice {
    node: SimNode,
    gpu: usize,
    ordinal: usize,
    facts: Facts,
    memory: Rc<Memory>,
    clock: Cell<f64>,
    opened: Instant,
    rested: Cell<Instant>,
    launched: RefCell<HashSet<Discriminant<Kernel>>>,
}

impl CpuDevice {
    fn open(node: &SimNode, gpu: usize, ordinal: usize, memory: &Rc<Memory>) -> Result<Self> {
        let faults = node.device_faults(gpu);
        if faults.contains(&DeviceFault::CannotOpen) {
            return Err(cuda_error(999));
        }
        if faults.contains(&DeviceFault::MemoryTaken) {
            memory.allocate(ordinal, MEMORY_BYTES / 8 * 7);
        }
        Ok(Self {
            node: node.clone(),
            gpu,
            ordinal,
            facts: Facts {
                compute_capability: if faults.contains(&DeviceFault::Pascal) {
                    (6, 1)
                } else {
                    (9, 0)
                },
                cuda_version: 13_000,
                sms: 4,
                block_threads: 32,
                shared_bytes: 512,
                memory_bytes: MEMORY_BYTES,
                // So high that four SMs have the peak of an H100's 132.
                sm_clock_hz: 33.0 * 1.98e9,
                memory_bytes_per_second: 3.35e12,
            },
            memory: Rc::clone(memory),
            clock: Cell::new(0.0),
            opened: Instant::now(),
            rested: Cell::new(Instant::now()),
            launched: RefCell::default(),
        })
    }

    /// Does one piece of work under the faults that are planted now. `work` gives its seconds.
    fn perform(&self, work: impl FnOnce(&[DeviceFault]) -> f64) -> Result<()> {
        if self.clock.get() == 0.0 {
            let _ = self
                .node
                .set_reading(self.gpu, "device-user", std::process::id());
        }
        let faults = self.node.device_faults(self.gpu);
        let mut seconds = work(&faults);
        for &fault in &faults {
            match fault {
                DeviceFault::Slow { percent } => seconds *= 100.0 / f64::from(100 - percent),
                DeviceFault::StuckBit { offset, bit } => {
                    self.memory.set_bit(self.ordinal, offset, bit)
                }
                DeviceFault::AliasedAddress => self.memory.alias(self.ordinal),
                DeviceFault::CudaError(code) => return Err(cuda_error(code)),
                DeviceFault::Wedges => {
                    let _ = self.node.plant(self.gpu, DeviceFault::CannotOpen);
                    let _ = self
                        .node
                        .log_xid(self.gpu, 109, "simulated: CTX SWITCH TIMEOUT");
                    return Err(cuda_error(719));
                }
                DeviceFault::Hang => loop {
                    thread::park();
                },
                _ => {}
            }
        }
        self.clock.set(self.clock.get() + seconds);
        self.spare_the_host();
        Ok(())
    }

    /// A long test on eight GPUs must leave the CPU to the daemon.
    fn spare_the_host(&self) {
        if self.opened.elapsed() > Duration::from_secs(1)
            && self.rested.get().elapsed() > Duration::from_millis(2)
        {
            thread::sleep(Duration::from_millis(15));
            self.rested.set(Instant::now());
        }
    }

    /// Moves `bytes` over a link that `fault` spoils, if it is planted. Small copies get through.
    fn transfer(&self, bytes: &mut [u8], fault: DeviceFault) -> Result<()> {
        self.perform(|faults| {
            if bytes.len() as u64 >= MEMORY_BYTES / 8 && faults.contains(&fault) {
                bytes[1000] ^= 4;
            }
            bytes.len() as f64 / LINK_BYTES_PER_SECOND
        })
    }
}

impl Device for CpuDevice {
    fn facts(&self) -> &Facts {
        &self.facts
    }

    fn clock(&self) -> f64 {
        self.clock.get()
    }

    fn free_bytes(&self) -> Result<u64> {
        Ok(self.memory.free_bytes(self.ordinal))
    }

    fn allocate(&self, bytes: u64) -> Result<Region> {
        let address = self.memory.allocate(self.ordinal, bytes);
        let address = address.ok_or_else(|| cuda_error(Halt::OUT_OF_MEMORY))?;
        Ok(Region { address, bytes })
    }

    fn free(&self, region: Region) {
        self.memory.free(region.address);
    }

    fn pin(&self, words: usize) -> Result<Pinned> {
        Ok(Box::new(vec![0; words]))
    }

    fn write(&self, to: u64, bytes: &[u8]) -> Result<()> {
        let mut bytes = bytes.to_vec();
        self.transfer(&mut bytes, DeviceFault::BadCopyToDevice)?;
        self.memory.write(to, &bytes);
        Ok(())
    }

    fn read(&self, from: u64, bytes: &mut [u8]) -> Result<()> {
        bytes.copy_from_slice(&self.memory.read(from, bytes.len() as u64));
        self.transfer(bytes, DeviceFault::BadCopyFromDevice)
    }

    fn fill(&self, region: Region, word: u32) -> Result<()> {
        self.memory.write(
            region.address,
            &word.to_le_bytes().repeat(region.bytes as usize / 4),
        );
        Ok(())
    }

    fn copy(&self, to: u64, from: Region) -> Result<()> {
        let mut bytes = self.memory.read(from.address, from.bytes);
        self.transfer(&mut bytes, DeviceFault::BadCopyToPeers)?;
        self.memory.write(to, &bytes);
        Ok(())
    }

    fn connect(&self, _ordinal: usize) -> Result<bool> {
        Ok(true)
    }

    fn launch(&self, kernel: Kernel) -> Result<()> {
        let first = self.launched.borrow_mut().insert(discriminant(&kernel));
        self.perform(|faults| {
            let compiling = first && faults.contains(&DeviceFault::SlowJit);
            f64::from(compiling) + kernels::run(&self.memory, &self.facts, kernel, faults)
        })
    }

    fn spin(&self, spin: Spin, go_on: &mut dyn FnMut() -> bool) -> Result<()> {
        if self.node.reading(self.gpu, "kernel-timeout").as_deref() == Some("1") {
            return Err(cuda_error(Halt::LAUNCH_TIMEOUT));
        }
        let steps = 1000 + spin.seed % 1000;
        let step = |state: u64, _| state.wrapping_mul(Spin::MULTIPLIER).wrapping_add(1);
        self.memory
            .write_words(spin.answer, &[steps, (0..steps).fold(spin.seed, step)]);
        go_on();
        self.perform(|_| spin.nanoseconds as f64 / 1e9)
    }

    fn library(&self) -> Result<String> {
        let faults = self.node.device_faults(self.gpu);
        assert!(
            !faults.contains(&DeviceFault::LibraryCrash),
            "the simulated library crashed"
        );
        if faults.contains(&DeviceFault::NoCublas) {
            return Err(Halt::Unsupported(
                "no cuBLAS: install libcublas-13-0".into(),
            ));
        }
        Ok("simulated cuBLAS".into())
    }

    fn multiply(&self, product: Product) -> Result<()> {
        self.perform(|faults| {
            product::multiply(&self.memory, product, faults);
            product.shape.operations() / OPERATIONS_PER_SECOND
        })
    }

    fn synchronize(&self) -> Result<()> {
        Ok(())
    }
}

impl Drop for CpuDevice {
    fn drop(&mut self) {
        if self
            .node
            .device_faults(self.gpu)
            .contains(&DeviceFault::Passing)
        {
            let _ = self.node.mend_device(self.gpu);
        }
    }
}
