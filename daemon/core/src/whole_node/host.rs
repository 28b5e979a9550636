//! Judges `host`: known answers on each CPU, and the memory of each NUMA node.

use serde::{Deserialize, Serialize};

use super::verdicts::{Rated, WrongBytes, complain, judge_rates, listed, mark_wrong};
use crate::{
    burn::Settings,
    catalogue::{RateMetric, Test},
    evidence::Evidence,
    finding::{Outcome, Subject},
    run::TestResult,
    text::counted,
};

/// With less of its CPUs' time, a NUMA node's rate says more of other processes than of its memory.
const LEAST_CPU_SHARE: f64 = 0.75;

words! {
    /// The arithmetic that a chain repeats.
    pub enum Chain {
        Multiply = "multiplication",
        Divide = "division",
        Float = "floating-point",
    }
}

/// What one CPU, as Linux numbers them, has done.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct CpuRun {
    pub cpu: usize,
    /// Where it is, such as `socket 1, core 5`.
    pub place: Option<String>,
    pub chains: u64,
    pub wrong_chain: Option<Chain>,
    pub bytes_checked: u64,
    /// Written and read.
    pub bytes_per_second: f64,
    /// How much of that time it had its CPU.
    pub cpu_share: f64,
    pub wrong_bytes: Option<WrongBytes>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct NumaRun {
    pub node: usize,
    /// It had all of the node's CPUs, and enough of the node's own memory to overflow their caches.
    pub is_whole: bool,
    /// Why the kernel would not give the test this node's own memory.
    pub refusal: Option<String>,
    pub cpus: Vec<CpuRun>,
}

/// One row of the result's evidence.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct NumaRate {
    pub node: usize,
    pub cpus: usize,
    pub gb_per_s: f64,
    /// Whether the rate can be compared with others.
    pub rated: bool,
}

impl NumaRun {
    fn was_checked(&self) -> bool {
        self.gb_per_s() > 0.0
    }

    fn why_unchecked(&self) -> String {
        let reason = match &self.refusal {
            Some(error) => format!("cannot bind to its memory: {error}"),
            None if self.cpus.iter().all(|cpu| cpu.chains == 0) => "cannot bind to its CPUs".into(),
            None => "too little memory is free".into(),
        };
        format!("NUMA node {}: {reason}", self.node)
    }

    fn is_rated(&self) -> bool {
        let had: f64 = self.cpus.iter().map(|cpu| cpu.cpu_share).sum();
        self.is_whole && had >= LEAST_CPU_SHARE * self.cpus.len() as f64
    }

    fn gb_per_s(&self) -> f64 {
        self.cpus
            .iter()
            .map(|cpu| cpu.bytes_per_second)
            .sum::<f64>()
            / RateMetric::BYTES.scale
    }
}

pub fn judge(nodes: &[NumaRun], settings: &Settings) -> TestResult {
    let cpus = || nodes.iter().flat_map(|node| &node.cpus);
    let computed = cpus().filter(|cpu| cpu.chains > 0).count();
    if computed == 0 {
        let reason = "no thread could be bound to a CPU";
        return TestResult::new(Test::Host, Subject::NODE, Outcome::Skipped, reason);
    }
    let unchecked = nodes.iter().filter(|node| !node.was_checked());
    let unchecked = Vec::from_iter(unchecked.map(NumaRun::why_unchecked));
    let mut detail = vec![format!("{} checked", counted(computed, "CPU"))];
    detail.extend(memory_in_words(nodes));
    if !unchecked.is_empty() {
        detail.push(format!("memory not tested: {}", listed(&unchecked)));
    }
    let mut result = TestResult::new(Test::Host, Subject::NODE, Outcome::Pass, detail.join("; "));
    result.facts.left_out = !unchecked.is_empty() || computed < cpus().count();
    let bytes: u64 = cpus().map(|cpu| cpu.bytes_checked).sum();
    result.metrics.insert("bytes_checked".into(), bytes as f64);
    result
        .metrics
        .insert("cpus_checked".into(), computed as f64);
    let rows = Vec::from_iter(nodes.iter().map(|node| NumaRate {
        node: node.node,
        cpus: node.cpus.len(),
        gb_per_s: node.gb_per_s(),
        rated: node.is_rated(),
    }));
    result
        .evidence
        .insert(Evidence::NumaNodes.to_string(), serde_json::json!(rows));

    let (wrong_answers, wrong_bytes) = (wrong_answers(nodes), wrong_bytes(nodes));
    if wrong_answers.is_empty() && wrong_bytes.is_empty() {
        let action = "check that each memory channel has its DIMM, and the memory's speed (dmidecode -t memory)";
        judge_rates(
            &mut result,
            &rates(nodes),
            !nodes.iter().all(NumaRun::is_rated),
            settings,
            ("the host's memory is slow", action),
        );
    }
    // Two hardware threads can be one bad core, but a whole processor that errs alike is our own bug.
    if computed > 2 && wrong_answers.len() == computed {
        let meaning = "gpunode's known answers do not hold on this processor";
        complain(&mut result, Outcome::Unknown, meaning, &wrong_answers);
    } else {
        let action = "have the vendor replace that processor; ras-mc-ctl --errors and the BMC's event log may show more";
        mark_wrong(
            &mut result,
            "a CPU computes wrong answers",
            action,
            &wrong_answers,
        );
    }
    let action = "find the DIMM with ras-mc-ctl --errors, the BMC's event log or a memory test, and replace it";
    mark_wrong(
        &mut result,
        "the host reads wrong data from its memory",
        action,
        &wrong_bytes,
    );
    result
}

fn memory_in_words(nodes: &[NumaRun]) -> Option<String> {
    let tested = Vec::from_iter(nodes.iter().filter(|node| node.was_checked()));
    let slowest = tested.iter().map(|node| node.gb_per_s()).reduce(f64::min)?;
    let memory = format!("memory of {} checked", counted(tested.len(), "NUMA node"));
    Some(match tested.iter().all(|node| node.is_rated()) {
        true => format!("{memory}, at {} or more", RateMetric::BYTES.show(slowest)),
        false => {
            format!(
                "{memory}; too few of the CPUs, or too little memory, were free to judge its speed"
            )
        }
    })
}

fn wrong_answers(nodes: &[NumaRun]) -> Vec<String> {
    let finding = |run: &CpuRun| {
        let place = run.place.as_ref().map(|place| format!(" ({place})"));
        let (cpu, place, chain) = (run.cpu, place.unwrap_or_default(), run.wrong_chain?);
        Some(format!(
            "CPU {cpu}{place}: wrong answer in the {chain} chain"
        ))
    };
    nodes
        .iter()
        .flat_map(|node| &node.cpus)
        .filter_map(finding)
        .collect()
}

fn wrong_bytes(nodes: &[NumaRun]) -> Vec<String> {
    let finding = |node: &NumaRun| {
        let (cpu, wrong) = node
            .cpus
            .iter()
            .find_map(|run| Some((run.cpu, run.wrong_bytes?)))?;
        Some(format!(
            "NUMA node {}: {wrong}, read by CPU {cpu}",
            node.node
        ))
    };
    nodes.iter().filter_map(finding).collect()
}

fn rates(nodes: &[NumaRun]) -> Vec<Rated> {
    let rated = |node: &NumaRun| Rated {
        name: format!("NUMA node {}", node.node),
        rate: node.gb_per_s(),
        kind: node.cpus.len() as u64,
        is_typical: true,
        least: None,
    };
    nodes
        .iter()
        .filter(|node| node.is_rated())
        .map(rated)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// NUMA nodes of two CPUs each.
    fn nodes(gb_per_s: &[f64]) -> Vec<NumaRun> {
        let node = |(node, rate): (usize, &f64)| NumaRun {
            node,
            is_whole: true,
            refusal: None,
            cpus: Vec::from([2 * node, 2 * node + 1].map(|cpu| CpuRun {
                cpu,
                chains: 3,
                cpu_share: 1.0,
                bytes_per_second: rate * 0.5e9,
                ..CpuRun::default()
            })),
        };
        gb_per_s.iter().enumerate().map(node).collect()
    }

    #[test]
    fn a_slow_numa_node_warns_and_only_a_floor_drains() {
        let mut settings = Settings::default();
        assert_eq!(
            judge(&nodes(&[200.0, 170.0]), &settings).outcome,
            Outcome::Pass
        );
        let slow = judge(&nodes(&[200.0, 100.0]), &settings);
        assert_eq!((slow.outcome, &slow.advice), (Outcome::Warn, &None));
        assert!(
            slow.detail
                .starts_with("NUMA node 1 100 GB/s, against its siblings' 200 GB/s")
        );
        assert_eq!(slow.metrics["gb_per_s"], 100.0);

        settings.floors.insert(Test::Host, 180.0);
        let advice = judge(&nodes(&[200.0, 170.0]), &settings).advice.unwrap();
        assert!(advice.rests_on.is_some() && !advice.wrong_answer);
    }

    #[test]
    fn part_of_a_numa_node_has_no_rate_to_judge() {
        let (mut settings, mut nodes) = (Settings::default(), nodes(&[200.0, 20.0]));
        settings.floors.insert(Test::Host, 180.0);
        nodes[1].is_whole = false;
        // Such a pass must not end the floor's fault.
        let result = judge(&nodes, &settings);
        assert_eq!(
            (result.outcome, result.facts.left_out),
            (Outcome::Pass, true)
        );
        assert!(!judge(&nodes, &Settings::default()).facts.left_out);

        // Nor has one whose CPUs were shared.
        nodes[0].cpus[0].cpu_share = 0.1;
        let result = judge(&nodes, &settings);
        assert!(result.facts.left_out && !result.metrics.contains_key("gb_per_s"));
    }

    #[test]
    fn memory_that_went_unchecked_is_left_out_with_its_reason() {
        let mut nodes = nodes(&[200.0, 0.0]);
        nodes[1].is_whole = false;
        for (refusal, reason) in [
            (None, "too little memory is free"),
            (Some("denied"), "cannot bind to its memory: denied"),
        ] {
            nodes[1].refusal = refusal.map(String::from);
            let result = judge(&nodes, &Settings::default());
            let ending = format!("memory not tested: NUMA node 1: {reason}");
            assert!(
                result.facts.left_out && result.detail.ends_with(&ending),
                "{result:?}"
            );
        }
    }

    #[test]
    fn a_wrong_answer_on_every_cpu_is_not_the_hardwares() {
        let mut nodes = nodes(&[200.0, 200.0]);
        for run in nodes.iter_mut().flat_map(|node| &mut node.cpus) {
            run.wrong_chain = Some(Chain::Float);
        }
        let result = judge(&nodes, &Settings::default());
        assert_eq!((result.outcome, result.advice), (Outcome::Unknown, None));
        nodes[0].cpus[0].wrong_chain = None;
        assert!(
            judge(&nodes, &Settings::default())
                .advice
                .unwrap()
                .wrong_answer
        );
    }
}
