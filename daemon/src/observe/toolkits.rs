//! Finds the installed CUDA toolkits.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use gpunode_core::toolchain::{Method, Obstacle, Settings, Toolkit, Version};
use serde::{Deserialize, Serialize};

use crate::{
    Context, Stop,
    platform::Platform,
    worker::{Account, Ending, Launch, Link, Task, supervise},
};

const USUAL_PLACES: [&str; 4] = [
    "usr/local/cuda*",
    "opt/cuda*",
    "opt/nvidia/cuda*",
    "opt/nvidia/hpc_sdk/Linux_*/*/cuda/[0-9]*",
];
const LIBRARY_FOLDERS: [&str; 4] = ["lib64", "lib", "targets/*/lib", "lib/*-linux-gnu"];

/// A toolkit, and those of its parts that are installed.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Installation {
    pub toolkit: Toolkit,
    pub nvcc: Option<PathBuf>,
    pub nvrtc: Option<PathBuf>,
    pub cublas: Option<PathBuf>,
    /// Why a folder that someone named is no toolkit.
    pub problem: Option<String>,
}

impl Installation {
    /// The methods that it can compile for, each with its nvcc or NVRTC.
    pub(crate) fn compilers(&self) -> impl Iterator<Item = (Method, &Path)> {
        Method::ALL.iter().filter_map(|&method| {
            let compiler = match method {
                Method::DriverJit | Method::Cublas => return None,
                Method::Nvrtc | Method::NvrtcDebug => &self.nvrtc,
                _ => &self.nvcc,
            };
            Some((method, compiler.as_deref()?))
        })
    }
}

#[derive(Serialize, Deserialize)]
pub(crate) struct Find {
    settings: Settings,
    only: Option<PathBuf>,
}

impl Task for Find {
    const NAME: &str = "find-toolkits";
    type Update = Vec<Installation>;

    fn run(self, platform: &dyn Platform, link: &Link<Self::Update>) {
        link.send(&match &self.only {
            Some(folder) => vec![inspect(folder, &self.settings)],
            None => search(platform, &self.settings),
        });
    }
}

/// The toolkit in `only`, or else all of them, as an ordinary user sees them.
pub(crate) fn find(
    context: &Context,
    only: Option<&str>,
    stop: &Stop,
) -> Result<Vec<Installation>, Obstacle> {
    let settings = context.config.toolchain.clone();
    let launch = Launch {
        lane: Find::NAME.to_owned(),
        silence: settings.timeout.0,
        environment: Vec::new(),
        account: Account::ordinary(None),
    };
    let only = only.map(PathBuf::from);
    let mut found = None;
    let task = Find { settings, only };
    let ending = supervise(context, &task, &launch, stop, |all| found = Some(all));
    found.ok_or_else(|| match ending {
        Ending::Stopped => Obstacle::Interrupted(ending.to_string()),
        _ => Obstacle::Blind(format!("cannot look for CUDA toolkits: {ending}")),
    })
}

/// `toolkit DIR` and its version, for each toolkit. It reads files and runs nothing, but a
/// shared disk can block, so only workers call it.
pub(crate) fn versions(platform: &dyn Platform, settings: &Settings) -> BTreeMap<String, String> {
    let installed = search(platform, settings).into_iter();
    installed
        .filter(|installation| installation.problem.is_none())
        .map(|Installation { toolkit, .. }| {
            let version = toolkit.version.map(|version| version.to_string());
            let version = version.unwrap_or_else(|| "unknown".into());
            (format!("toolkit {}", toolkit.folder), version)
        })
        .collect()
}

/// Each toolkit once, whatever links lead to it.
fn search(platform: &dyn Platform, settings: &Settings) -> Vec<Installation> {
    let named = settings.required.iter().chain(&settings.toolkits);
    let mut all: Vec<Installation> = named.map(|folder| inspect(folder, settings)).collect();
    if settings.search {
        let usual = USUAL_PLACES.map(|place| matching(platform.root(), place));
        let path = platform.program_path();
        let on_path = std::env::split_paths(&path)
            .filter(|folder| folder.is_absolute())
            .filter_map(|folder| folder.join("nvcc").canonicalize().ok())
            .filter(|nvcc| nvcc.ends_with("bin/nvcc"))
            .filter_map(|nvcc| Some(nvcc.parent()?.parent()?.to_owned()));
        let folders = usual.into_iter().flatten().chain(on_path);
        let found = folders.map(|folder| inspect(&folder, settings));
        all.extend(found.filter(|installation| installation.problem.is_none()));
    }
    all.sort_by(|a, b| a.toolkit.folder.cmp(&b.toolkit.folder));
    all.dedup_by(|a, b| a.toolkit.folder == b.toolkit.folder);
    all
}

fn inspect(named: &Path, settings: &Settings) -> Installation {
    let resolve = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.to_owned());
    let folder = resolve(named);
    let nvcc = Some(folder.join("bin/nvcc")).filter(|nvcc| nvcc.is_file());
    let (nvrtc, cublas) = (library(&folder, "nvrtc"), library(&folder, "cublas"));
    let empty = nvcc.is_none() && nvrtc.is_none() && cublas.is_none();
    Installation {
        problem: empty.then(|| match fs::read_dir(&folder) {
            Ok(_) => "the folder has no bin/nvcc, libnvrtc or libcublas".to_owned(),
            Err(error) => format!("an ordinary user cannot read the folder: {error}"),
        }),
        toolkit: Toolkit {
            folder: folder.display().to_string(),
            version: version(&folder),
            required: settings.required.iter().any(|path| resolve(path) == folder),
        },
        nvcc,
        nvrtc,
        cublas,
    }
}

fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    let folder = glob::Pattern::escape(&folder.to_string_lossy());
    let paths = glob::glob(&format!("{}/{pattern}", folder.trim_end_matches('/')));
    paths.into_iter().flatten().flatten().collect()
}

fn library(toolkit: &Path, name: &str) -> Option<PathBuf> {
    let pattern = |folder| format!("{folder}/lib{name}.so*");
    let mut files = LIBRARY_FOLDERS
        .iter()
        .flat_map(|folder| matching(toolkit, &pattern(folder)));
    files.find(|file| file.is_file())
}

/// From whichever record this packaging keeps: NVIDIA's installers, Debian, conda and wheels differ.
fn version(toolkit: &Path) -> Option<Version> {
    let read = |file| fs::read_to_string(toolkit.join(file)).ok();
    let from_json = || {
        let record: serde_json::Value = serde_json::from_str(&read("version.json")?).ok()?;
        record["cuda"]["version"].as_str()?.parse().ok()
    };
    let from_header = || {
        let header = read("include/cuda_runtime_api.h")?;
        let (_, rest) = header.split_once("#define CUDART_VERSION")?;
        let number = rest.split_whitespace().next()?.parse().ok()?;
        Some(Version::from_cuda(number))
    };
    let from_nvrtc = || {
        let builtins = library(toolkit, "nvrtc-builtins")?.canonicalize().ok()?;
        builtins.to_str()?.rsplit_once(".so.")?.1.parse().ok()
    };
    from_json()
        .or_else(|| Version::first_in(&read("version.txt")?))
        .or_else(from_header)
        .or_else(from_nvrtc)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_version_from_every_kind_of_installation() {
        for (file, text, expected) in [
            (
                "version.json",
                r#"{"cuda": {"version": "12.4.1"}}"#,
                "12.4.1",
            ),
            ("version.txt", "CUDA Version 7.0.28\r\n", "7.0.28"),
            (
                "include/cuda_runtime_api.h",
                "#define CUDART_VERSION  11080\n",
                "11.8",
            ),
            ("lib/libnvrtc-builtins.so.12.0", "", "12.0"),
        ] {
            let folder = tempfile::Builder::new()
                .prefix("cuda [*]")
                .tempdir()
                .unwrap();
            let file = folder.path().join(file);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, text).unwrap();
            assert_eq!(version(folder.path()).unwrap().to_string(), expected);
        }
    }
}
