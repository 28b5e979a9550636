//! The part of `toolchain` that goes on beside the other tests.
//!
//! A test's worker has the driver compile the probes while its GPU works, and runs them after its first
//! test, which saves a process and a context. If they do not get as far as running, a worker of the
//! probes' own tries again, and finds whom to blame. Meanwhile the toolkits compile.

use std::{collections::HashMap, sync::mpsc::Receiver, thread};

use gpunode_core::toolchain::{Cause, Method, Obstacle, RouteResult, RouteTable};
use gpunode_kernels::toolchain::{Code, Suite};

use super::{Routes, builds::Builds, probe::describe};
use crate::observe::toolkits;
use crate::{Context, Stop, os::threads::join, platform::Platform};

/// A table from a test's worker, under the UUID by which CUDA knows its device.
pub(crate) type DeviceTable = (String, RouteTable);

pub(crate) struct HeadStart {
    pub(super) builds: Result<Builds, Obstacle>,
    pub(super) tables: HashMap<String, RouteTable>,
}

impl HeadStart {
    /// Finds the toolkits, and compiles for each architecture that comes, until `reported` ends.
    pub(crate) fn make(
        context: &Context,
        routes: Routes,
        cuda: Option<&str>,
        reported: Receiver<DeviceTable>,
        stop: &Stop,
    ) -> Self {
        let found = match routes {
            Routes::DriverJit => Ok(Vec::new()),
            Routes::All => toolkits::find(context, cuda, stop),
        };
        let (mut builds, mut tables) = (found.map(Builds::new), HashMap::new());
        for (device, table) in reported {
            if let Ok(builds) = &mut builds {
                // An obstacle is met again, and reported, when the code is needed.
                let _ = builds.compile_for(context, &[&table], stop);
            }
            if !table.routes.is_empty() {
                tables.insert(device, table);
            }
        }
        Self { builds, tables }
    }
}

/// In a test's worker. Reports a table with no routes at once, and one with the driver's route after
/// `gpu_is_free` has given the word. Gives `None` after any trouble.
pub(crate) fn run_driver_route(
    platform: &dyn Platform,
    seed: u64,
    gpu_is_free: &Receiver<()>,
    report: impl Fn(&RouteTable),
) -> Option<()> {
    let device = platform.open_for_probes().ok()?;
    let mut table = describe(platform, device.as_ref());
    report(&table);
    let (program, suite) = thread::scope(|scope| {
        let suite = scope.spawn(|| Suite::kernels(seed));
        (device.load(&Code::Embedded), join(suite))
    });
    let (program, mut families) = (program.ok()?, Vec::new());
    gpu_is_free.recv().ok()?;
    let failure = suite.run(program.as_ref(), &mut families, || false).err();
    let clean = failure.is_none().then_some(());
    if failure.as_ref().is_none_or(|one| one.cause != Cause::Busy) {
        table.routes.push(RouteResult {
            method: Method::DriverJit,
            toolkit: None,
            families,
            failure,
        });
        report(&table);
    }
    clean
}
