//! Supervises the worker of one rank.

use std::{env, ffi::OsString, time::Duration};

use gpunode_core::{
    burn::Halt,
    collective::{RankReport, Workload},
};
use serde::{Deserialize, Serialize};

use super::task::{RankTask, Update};
use crate::{
    Context, Stop,
    testing::library_dirs::LibraryDirs,
    worker::{self, Ending, Launch, cuda_environment},
};

/// CUDA's default, which NCCL is tuned for.
const STREAMS: u32 = 8;
/// Beyond a rank's own patience, so that one that is only waiting can say so.
const TIME_TO_GIVE_UP: Duration = Duration::from_secs(2);
/// The settings of NCCL and of its network plug-ins.
const PASSED_ON: [&str; 4] = ["NCCL_", "FI_", "OFI_", "UCX_"];
/// With it, rank 0 would listen where the caller's own job does.
const WITHHELD: &str = "NCCL_COMM_ID";

/// One rank's place in a communicator. The caller has reserved its GPU.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Seat {
    /// The UUIDs of this node's GPUs that take part, in the same order for all of its ranks.
    pub gpus: Vec<String>,
    /// The place of this rank's among them.
    pub ordinal: usize,
    pub rank: usize,
    pub ranks: usize,
    /// The same on all ranks.
    pub seed: u64,
    pub workload: Workload,
    pub route: Route,
    /// For each wait for the other ranks. After it, the communicator is aborted.
    pub patience: Duration,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Route {
    /// All ranks are on this node, and nothing listens on its network.
    WithinNode,
    /// Whatever NCCL chooses.
    Network,
    /// Only this port, such as `mlx5_2:1`.
    Port(String),
}

impl Route {
    fn settings(&self) -> Vec<(&'static str, String)> {
        match self {
            Self::WithinNode => vec![
                ("NCCL_SOCKET_IFNAME", "lo".into()),
                ("NCCL_NET", "Socket".into()),
                ("NCCL_NET_PLUGIN", "none".into()),
                ("NCCL_IB_DISABLE", "1".into()),
            ],
            Self::Network => Vec::new(),
            // Where NVLink joins nodes, NCCL would pass the port by.
            Self::Port(port) => vec![
                ("NCCL_IB_HCA", format!("={port}")),
                ("NCCL_MNNVL_ENABLE", "0".into()),
            ],
        }
    }
}

/// Carries NCCL's unique id from rank 0 to the others.
pub trait Meeting {
    fn publish(&self, unique_id: &str);
    /// Gives the id once it is there, or why it will not come.
    fn wait(&self) -> Result<String, Halt>;
}

/// Returns once the rank's worker has gone. A rank 0 with no NCCL publishes nothing.
pub fn run_rank(context: &Context, seat: &Seat, meeting: &dyn Meeting, stop: &Stop) -> RankReport {
    let unique_id = match (seat.rank > 0).then(|| meeting.wait()).transpose() {
        Ok(unique_id) => unique_id,
        Err(halt) => return RankReport::halted(halt),
    };
    let task = RankTask {
        seat: seat.clone(),
        unique_id,
        nccl_dirs: LibraryDirs::after(context.config.tests.nccl_dir.as_ref()),
    };
    let launch = Launch {
        lane: seat.gpus[seat.ordinal].clone(),
        silence: seat.patience + TIME_TO_GIVE_UP,
        environment: environment(seat),
        account: None,
    };
    let (mut report, mut has_ended) = (RankReport::default(), false);
    let ending = worker::supervise(context, &task, &launch, stop, |update| match update {
        Update::UniqueId(unique_id) => meeting.publish(&unique_id),
        Update::SoFar(so_far) => report = so_far,
        Update::Ended(last) => (report, has_ended) = (last, true),
    });
    let halt = match ending {
        Ending::Unkillable { .. } => Halt::Stuck(ending.to_string()),
        _ if has_ended => return report,
        Ending::Stopped => Halt::Stopped,
        Ending::Hung(_) => Halt::Hung(ending.to_string()),
        Ending::Finished | Ending::Crashed(_) => Halt::Broken(ending.to_string()),
    };
    RankReport {
        vanished: true,
        halt: Some(halt),
        ..report
    }
}

fn environment(seat: &Seat) -> Vec<(OsString, OsString)> {
    let is_passed_on =
        |name: &str| name != WITHHELD && PASSED_ON.iter().any(|start| name.starts_with(start));
    let callers = env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_passed_on));
    let route = seat.route.settings().into_iter();
    callers
        .chain(route.map(|(name, value)| (name.into(), value.into())))
        .chain(cuda_environment(&seat.gpus.join(","), STREAMS))
        .collect()
}
