//! What the probes measured on one GPU: a table of probe family against route.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Version;
use crate::run::TestResult;

words! {
    pub enum Family {
        Carry = "carry",
        Multiply = "multiply",
        Divide = "divide",
        Bits = "bits",
        Ieee = "ieee",
        Convert = "convert",
        Math = "math",
        Warp = "warp",
        Atomic = "atomic",
        Barrier = "barrier",
        Spill = "spill",
        Mersenne = "mersenne",
        Cublas = "cublas",
    }
}

words! {
    /// How code reaches the GPU. A route is a method and, but for the first, a toolkit.
    pub enum Method {
        DriverJit = "driver-jit",
        Nvrtc = "nvrtc",
        NvrtcDebug = "nvrtc-debug",
        NvccNative = "nvcc-native",
        NvccNativeDebug = "nvcc-native-debug",
        NvccPtx = "nvcc-ptx",
        NvccPtxDebug = "nvcc-ptx-debug",
        Cublas = "cublas",
    }
}

impl Method {
    pub fn is_debug(self) -> bool {
        matches!(
            self,
            Self::NvrtcDebug | Self::NvccNativeDebug | Self::NvccPtxDebug
        )
    }

    /// Whether the driver makes the machine code.
    pub fn is_ptx(self) -> bool {
        matches!(self, Self::DriverJit | Self::NvccPtx | Self::NvccPtxDebug)
    }
}

words! {
    pub enum Stage {
        Compile = "compile",
        Load = "load",
        Run = "run",
        Answer = "answer",
    }
}

words! {
    pub enum Cause {
        WrongAnswer = "wrong-answer",
        TooNewForDriver = "too-new-for-driver",
        UnsupportedGpu = "unsupported-gpu",
        NoHostCompiler = "no-host-compiler",
        Hung = "hung",
        /// The GPU reported an uncorrectable error.
        Uncorrectable = "uncorrectable",
        /// Another process has the GPU or its memory.
        Busy = "busy",
        Other = "other",
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Failure {
    pub stage: Stage,
    pub cause: Cause,
    pub message: String,
}

impl Failure {
    pub fn new(stage: Stage, cause: Cause, message: impl fmt::Display) -> Self {
        Self {
            stage,
            cause,
            message: crate::text::shorten(&crate::text::one_line(&message.to_string()), 400),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Toolkit {
    pub folder: String,
    pub version: Option<Version>,
    pub required: bool,
}

impl fmt::Display for Toolkit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.version {
            Some(version) => write!(f, "CUDA {version} in {}", self.folder),
            None => write!(f, "the toolkit in {}", self.folder),
        }
    }
}

/// The first wrong answer of a family. Words are in hexadecimal, lowest first.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct WrongAnswer {
    pub probe: String,
    pub case: usize,
    pub input: Vec<String>,
    pub expected: Vec<String>,
    pub actual: Vec<String>,
    /// The first word that is wrong by more than the probe allows.
    pub word: usize,
    /// Whether every run gave the same wrong answers in the whole family.
    pub repeats: bool,
    /// Of all those wrong answers, for comparing GPUs.
    pub digest: u32,
}

impl fmt::Display for WrongAnswer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} case {}", self.probe, self.case)?;
        let word = self.word;
        match self.expected.get(word).zip(self.actual.get(word)) {
            Some((expected, actual)) => write!(f, " gave {actual} for {expected} in word {word}"),
            None => Ok(()),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct FamilyResult {
    pub family: Family,
    pub passed: usize,
    pub failed: usize,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wrong: Option<WrongAnswer>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteResult {
    pub method: Method,
    pub toolkit: Option<Toolkit>,
    /// Those that ran to their end.
    pub families: Vec<FamilyResult>,
    /// `None` if every answer was right.
    pub failure: Option<Failure>,
}

impl RouteResult {
    pub fn failed(method: Method, toolkit: Option<Toolkit>, failure: Failure) -> Self {
        Self {
            method,
            toolkit,
            families: Vec::new(),
            failure: Some(failure),
        }
    }

    pub fn family(&self, family: Family) -> Option<&FamilyResult> {
        self.families.iter().find(|cell| cell.family == family)
    }

    pub fn cases(&self) -> usize {
        self.families.iter().map(|cell| cell.passed).sum::<usize>() + self.wrong_cases()
    }

    pub fn wrong_cases(&self) -> usize {
        self.families.iter().map(|cell| cell.failed).sum()
    }

    pub fn wrong_answers(&self) -> impl Iterator<Item = (Family, &WrongAnswer)> {
        let cells = self.families.iter();
        cells.filter_map(|cell| Some((cell.family, cell.wrong.as_ref()?)))
    }

    pub fn works(&self) -> bool {
        self.failure.is_none() && self.cases() > 0
    }
}

impl fmt::Display for RouteResult {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.toolkit {
            Some(toolkit) => write!(f, "{} of {toolkit}", self.method),
            None => f.write_str("the driver's JIT"),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RouteTable {
    /// The compute capability without its dot: 90 for sm_90.
    pub architecture: u32,
    pub driver: Option<Version>,
    /// The newest CUDA that the driver supports.
    pub driver_cuda: Option<Version>,
    pub routes: Vec<RouteResult>,
}

impl RouteTable {
    /// Its key in a result's evidence.
    pub(super) const KEY: &str = crate::evidence::Evidence::Routes.word();

    pub fn of(result: &TestResult) -> Option<Self> {
        Self::deserialize(result.evidence.get(Self::KEY)?).ok()
    }

    /// The routes, in runs that share a toolkit.
    pub fn by_toolkit(&self) -> impl Iterator<Item = &[RouteResult]> {
        self.routes.chunk_by(|a, b| a.toolkit == b.toolkit)
    }

    /// `driver 580.65.06 on sm_90`
    pub fn driver_and_architecture(&self) -> String {
        match &self.driver {
            Some(version) => format!("driver {version} on sm_{}", self.architecture),
            None => format!("the driver on sm_{}", self.architecture),
        }
    }
}
