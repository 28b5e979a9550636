//! Compiles and runs a small program with the site's MPI.

use std::{
    fs, io,
    path::{Path, PathBuf},
    process::Command,
    time::{Duration, Instant},
};

use gpunode_core::{
    catalogue::Test,
    finding::Subject,
    run::{RunPlan, TestResult},
    toolchain::{
        MpiSettings,
        mpi::{self, Exit, Trial, WORLD_SIZES},
    },
};
use rustix::fs::StatVfsMountFlags;
use serde::{Deserialize, Serialize};

use super::compile::WORKER_MARGIN;
use crate::testing::scratch;
use crate::{
    Context, Stop,
    os::command::{self, Finished},
    platform::Platform,
    worker::{Account, Ending, Launch, Link, Task, orphans, supervise},
};

const SOURCE: &str = include_str!("mpi_probe.c");

/// Lets Open MPI 4 and 5 start four ranks on fewer cores, and keeps a CUDA-aware MPI off the GPUs.
/// Open MPI also refuses to start without a remote shell, although all ranks are local.
const ENVIRONMENT: [(&str, &str); 5] = [
    ("OMPI_MCA_plm_rsh_agent", "/bin/false"),
    ("PRTE_MCA_plm_ssh_agent", "/bin/false"),
    ("OMPI_MCA_rmaps_base_oversubscribe", "1"),
    ("PRTE_MCA_rmaps_default_mapping_policy", ":oversubscribe"),
    ("CUDA_VISIBLE_DEVICES", ""),
];

#[derive(Serialize, Deserialize)]
pub(super) struct Probe {
    settings: MpiSettings,
    seed: u64,
    folder: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub(super) enum Update {
    /// The compiler and the launcher.
    Found(PathBuf, PathBuf),
    Trial(Trial),
}

/// The `mpi` result.
pub(crate) fn run(context: &Context, plan: &RunPlan, stop: &Stop) -> Vec<TestResult> {
    let start = Instant::now();
    let mut settings = context.config.mpi.clone();
    let request = &plan.request;
    let sites_own = request.mpicc.is_none() && request.mpirun.is_none();
    if request.mpicc.is_some() {
        (settings.mpicc, settings.mpirun) = (request.mpicc.clone(), None);
    }
    settings.mpirun = request.mpirun.clone().or(settings.mpirun);
    let required = settings.required && sites_own;

    let Some((trial, programs)) = try_mpi(context, settings, plan.seed, stop) else {
        let reason = "the MPI probe was stopped";
        return vec![TestResult::interrupted(Test::Mpi, Subject::NODE, reason)];
    };
    let mut result = mpi::judge(&trial, &programs.join(" with "), required);
    result.seconds = start.elapsed().as_secs_f64();
    result.metrics.insert("complete".into(), sites_own.into());
    if let [mpicc, mpirun] = &programs[..] {
        let seed = plan.seed.to_string();
        let options = ["--seed", &seed, "--mpicc", mpicc, "--mpirun", mpirun];
        let options = shlex::try_join(options).ok();
        result.replay = options.map(|options| format!("gpunodectl diag mpi {options}"));
    }
    vec![result]
}

/// The trial and the programs that it used; `None` if it was stopped.
fn try_mpi(
    context: &Context,
    settings: MpiSettings,
    seed: u64,
    stop: &Stop,
) -> Option<(Trial, Vec<String>)> {
    let mut programs = Vec::new();
    let scratch = match scratch::create(&context.config.toolchain) {
        Ok(scratch) => scratch,
        Err(reason) => return Some((Trial::Blind(reason), programs)),
    };
    let launch = Launch {
        lane: Probe::NAME.to_owned(),
        silence: settings.timeout.0 + 2 * WORKER_MARGIN,
        environment: Vec::new(),
        account: Account::ordinary(None),
    };
    let task = Probe {
        settings,
        seed,
        folder: scratch.path().to_owned(),
    };
    let mut trial = None;
    let ending = supervise(context, &task, &launch, stop, |update| match update {
        Update::Found(mpicc, mpirun) => {
            programs = vec![mpicc.display().to_string(), mpirun.display().to_string()];
        }
        Update::Trial(latest) => trial = Some(latest),
    });
    match ending {
        Ending::Finished => Some((trial?, programs)),
        Ending::Stopped => None,
        _ => Some((Trial::Blind(ending.to_string()), programs)),
    }
}

impl Task for Probe {
    const NAME: &str = "mpi";
    type Update = Update;

    fn run(self, platform: &dyn Platform, link: &Link<Update>) {
        let trial = match self.find_programs(platform) {
            Err(reason) => Trial::Missing(reason),
            Ok((mpicc, mpirun)) => {
                link.send(&Update::Found(mpicc.clone(), mpirun.clone()));
                let trial = self.compile_and_launch(&mpicc, &mpirun, link);
                trial.unwrap_or_else(|error| Trial::Blind(scratch::unusable(error)))
            }
        };
        if !link.stop.requested() {
            link.send(&Update::Trial(trial));
        }
    }
}

impl Probe {
    /// Links stay unresolved, since Open MPI's programs go by the name that they are called by.
    fn find_programs(&self, platform: &dyn Platform) -> Result<(PathBuf, PathBuf), String> {
        let find = |name: &str| {
            let here = std::env::current_dir().unwrap_or_default();
            which::which_in(name, Some(platform.program_path()), here)
                .map_err(|_| format!("no MPI: an ordinary user finds no program {name:?}"))
        };
        let mpicc = find(self.settings.mpicc.as_deref().unwrap_or("mpicc"))?;
        let beside = || {
            let suffix = mpicc.file_name()?.to_str()?.strip_prefix("mpicc")?;
            find(mpicc.with_file_name(format!("mpirun{suffix}")).to_str()?).ok()
        };
        let mpirun = match &self.settings.mpirun {
            Some(name) => find(name)?,
            None => beside().map_or_else(|| find("mpirun"), Ok)?,
        };
        Ok((mpicc, mpirun))
    }

    fn compile_and_launch(
        &self,
        mpicc: &Path,
        mpirun: &Path,
        link: &Link<Update>,
    ) -> io::Result<Trial> {
        let mount = rustix::fs::statvfs(&self.folder)?;
        if mount.f_flag.contains(StatVfsMountFlags::NOEXEC) {
            return Err(io::Error::other("it is mounted noexec"));
        }
        // Launchers put ranks in process groups of their own.
        orphans::adopt()?;
        fs::write(self.folder.join("mpi_probe.c"), SOURCE)?;
        let mut compiler = Command::new(mpicc);
        compiler.args(["-std=gnu99", "-O1", "mpi_probe.c", "-o", "mpi_probe"]);
        match self.execute(&mut compiler, &link.stop) {
            Exit::Success => {}
            Exit::Failed(output) => {
                return scratch::check_room(&output).map(|()| Trial::NotCompiled(output));
            }
            Exit::Hung => return Ok(Trial::NotCompiled("the compiler hung".to_owned())),
        }

        let mut launches = Vec::new();
        for ranks in WORLD_SIZES {
            // Shows the supervisor that this worker is alive.
            link.send(&Update::Trial(Trial::Ran(launches.clone())));
            let launch = self.launch(mpirun, ranks, &link.stop)?;
            let failed = launch.problem().is_some();
            launches.push(launch);
            if failed {
                break;
            }
        }
        Ok(Trial::Ran(launches))
    }

    fn launch(&self, mpirun: &Path, ranks: usize, stop: &Stop) -> io::Result<mpi::Launch> {
        let log = self.folder.join(format!("{ranks}.log"));
        fs::write(&log, "")?;
        let lifetime = self.settings.timeout.0 + 2 * WORKER_MARGIN;
        let mut launcher = Command::new(mpirun);
        launcher
            .args(&self.settings.mpirun_arguments)
            .args(["-n", &ranks.to_string()])
            .arg(self.folder.join("mpi_probe"))
            .args([self.seed, lifetime.as_secs()].map(|number| number.to_string()))
            .arg(&log);
        Ok(mpi::Launch {
            ranks,
            exit: self.execute(&mut launcher, stop),
            log: String::from_utf8_lossy(&fs::read(&log)?).into_owned(),
        })
    }

    /// The program inherits the worker's environment, which is clean already.
    fn execute(&self, program: &mut Command, stop: &Stop) -> Exit {
        program
            .current_dir(&self.folder)
            .envs([("TMPDIR", &self.folder), ("HOME", &self.folder)])
            .envs(ENVIRONMENT)
            .envs(&self.settings.environment);
        let finished = command::run(program, self.settings.timeout.0, stop);
        orphans::end(Duration::from_secs(1));
        match finished {
            Err(error) => Exit::Failed(format!("cannot start it: {error}")),
            Ok(finished) if finished.succeeded() => Exit::Success,
            Ok(Finished { status: None, .. }) => Exit::Hung,
            Ok(Finished {
                status: Some(status),
                stdout,
                stderr,
            }) => {
                // Open MPI frames its messages in rules, which would fill the detail.
                let lines = stderr.lines().chain(stdout.lines());
                let said: Vec<&str> = lines.filter(|line| !line.starts_with("-----")).collect();
                Exit::Failed(format!("{status}: {}", said.join(" ")))
            }
        }
    }
}
