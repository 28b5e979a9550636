//! The batch jobs on a node, and the GPUs that they have claimed.

use gpunode_core::{
    scheduler::{Allocation, Claim},
    text::counted,
};

/// A line for each job that has a GPU, and one for all the others.
pub(crate) fn lines(claims: &[Claim]) -> Vec<String> {
    let line = |claim: &Claim| {
        let gpus = match &claim.gpus {
            Allocation::Every => "every GPU".to_owned(),
            Allocation::These(gpus) if gpus.is_empty() => return None,
            Allocation::These(gpus) => {
                Vec::from_iter(gpus.iter().map(ToString::to_string)).join(" ")
            }
        };
        Some(format!(
            "{} job {} claims {gpus}",
            claim.scheduler, claim.job
        ))
    };
    let mut lines = Vec::from_iter(claims.iter().filter_map(line));
    let others = claims.len() - lines.len();
    if others > 0 {
        lines.push(format!("{} without a GPU", counted(others, "batch job")));
    }
    lines
}
