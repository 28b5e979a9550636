//! What the toolkits have compiled. Each does so once for each architecture.

use std::{num::NonZero, thread};

use gpunode_core::toolchain::{
    Cause, Failure, Method, Obstacle, RouteResult, RouteTable, Stage, Toolkit, Trial,
};
use gpunode_kernels::toolchain::Code;
use tempfile::TempDir;

use super::compile::{Compile, Compiled};
use crate::{
    Context, Stop, observe::toolkits::Installation, os::threads::in_parallel, testing::scratch,
};

pub(super) struct Builds {
    pub toolkits: Vec<Installation>,
    scratch: Option<TempDir>,
    builds: Vec<Build>,
}

/// One compiler run, whose code serves every GPU of its architecture.
struct Build {
    toolkit: Toolkit,
    task: Compile,
    outcome: Option<Result<Compiled, Obstacle>>,
}

impl Build {
    fn serves(&self, installation: &Installation, table: &RouteTable) -> bool {
        self.toolkit == installation.toolkit && self.task.architecture == table.architecture
    }
}

impl Builds {
    pub(super) fn new(toolkits: Vec<Installation>) -> Self {
        Self {
            toolkits,
            scratch: None,
            builds: Vec::new(),
        }
    }

    /// Compiles what the GPUs of `tables` still lack.
    pub(super) fn compile_for(
        &mut self,
        context: &Context,
        tables: &[&RouteTable],
        stop: &Stop,
    ) -> Result<(), Obstacle> {
        if self.toolkits.is_empty() || tables.is_empty() {
            return Ok(());
        }
        let settings = &context.config.toolchain;
        let scratch = self
            .scratch
            .take()
            .map_or_else(|| scratch::create(settings), Ok);
        let scratch = self
            .scratch
            .insert(scratch.map_err(Obstacle::Blind)?)
            .path();
        let done = self.builds.len();
        for installation in &self.toolkits {
            for table in tables {
                let has_code = self
                    .builds
                    .iter()
                    .any(|build| build.serves(installation, table));
                if has_code || unusable(installation, table).is_some() {
                    continue;
                }
                for (method, compiler) in installation.compilers() {
                    let task = Compile {
                        method,
                        compiler: compiler.to_owned(),
                        architecture: table.architecture,
                        folder: scratch.join(format!("{}-{method}", self.builds.len())),
                        limit: settings.timeout.0,
                    };
                    self.builds.push(Build {
                        toolkit: installation.toolkit.clone(),
                        task,
                        outcome: None,
                    });
                }
            }
        }
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        in_parallel(&mut self.builds[done..], cores, |build| {
            build.outcome = Some(build.task.supervise(context, stop));
        });
        Ok(())
    }

    /// The toolkit's routes that have code for this GPU. The others go into its table as failed.
    pub(super) fn loadable_routes(
        &self,
        installation: &Installation,
        trial: &mut Trial,
    ) -> Vec<(Method, Code)> {
        let failed = |method, failure| {
            RouteResult::failed(method, Some(installation.toolkit.clone()), failure)
        };
        if let Some(failure) = unusable(installation, &trial.table) {
            let first = installation.compilers().next();
            let method = first.map_or(Method::NvccNative, |(method, _)| method);
            trial.table.routes.push(failed(method, failure));
            return Vec::new();
        }
        let its_own = self
            .builds
            .iter()
            .filter(|build| build.serves(installation, &trial.table));
        let its_own = Vec::from_iter(its_own);
        let (mut routes, mut knows_the_gpu) = (Vec::new(), true);
        for Build { task, outcome, .. } in its_own {
            match outcome.clone() {
                Some(Ok(Ok(file))) => routes.push((task.method, Code::Compiled(file))),
                Some(Ok(Err(failure))) => {
                    knows_the_gpu &= failure.cause != Cause::UnsupportedGpu;
                    trial.table.routes.push(failed(task.method, failure));
                }
                Some(Err(obstacle)) => trial.obstacle = trial.obstacle.take().or(Some(obstacle)),
                None => {}
            }
        }
        // A cuBLAS that has no code for this GPU would spend many minutes in the JIT.
        let cublas = installation.cublas.clone().filter(|_| knows_the_gpu);
        routes.extend(cublas.map(|library| (Method::Cublas, Code::Cublas(library))));
        routes
    }
}

/// What rules a whole toolkit out. A driver runs toolkits of its own major version and older ones.
fn unusable(installation: &Installation, table: &RouteTable) -> Option<Failure> {
    if let Some(problem) = &installation.problem {
        return Some(Failure::new(Stage::Compile, Cause::Other, problem));
    }
    let toolkit = installation.toolkit.version.as_ref()?;
    let driver = table.driver_cuda.as_ref()?;
    let message = format!("the driver supports CUDA up to {driver}");
    (toolkit.release().0 > driver.release().0)
        .then(|| Failure::new(Stage::Load, Cause::TooNewForDriver, message))
}
