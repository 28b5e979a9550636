//! What `diag fabric --json` prints.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::step::Transport;
use crate::{finding::Outcome, pci::PciAddress};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename = "fabric")]
pub struct FabricReport {
    pub schema: u32,
    pub outcome: Outcome,
    /// The nodes that are to blame, as a host list.
    pub exclude: String,
    pub findings: Vec<Finding>,
    pub transport: Transport,
    pub seed: u64,
    pub rounds: u32,
    pub generated: Timestamp,
    pub all_reduce: AllReduce,
    pub rails: Vec<Rail>,
    pub nodes: Vec<Node>,
    pub pairs: Vec<Pair>,
}

words! {
    pub enum Problem {
        Absent = "absent",
        Lost = "lost",
        Wrong = "wrong",
        Broken = "broken",
        Slow = "slow",
        Down = "down",
        Undecided = "undecided",
        Untested = "untested",
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub outcome: Outcome,
    pub problem: Problem,
    /// `None` if no single node is to blame.
    pub node: Option<String>,
    pub port: Option<String>,
    pub detail: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AllReduce {
    pub outcome: Outcome,
    pub nodes: usize,
    /// Bus bandwidth.
    pub gb_per_s: Option<f64>,
    pub detail: String,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Rail {
    pub name: String,
    pub usual_gbps: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub outcome: Outcome,
    /// One for each rail.
    pub ports: Vec<PortResult>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct PortResult {
    /// `None` if the node has no port on the rail, or NCCL chose it.
    pub port: Option<String>,
    pub gpu: Option<PciAddress>,
    pub outcome: Outcome,
    pub problem: Option<Problem>,
    /// With its best partner.
    pub gbps: Option<f64>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub rail: String,
    pub round: u32,
    pub nodes: [String; 2],
    pub problem: Option<Problem>,
    pub gbps: Option<f64>,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub detail: String,
}
