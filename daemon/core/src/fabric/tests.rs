//! Whole runs against a model of a cluster.

use std::{collections::BTreeMap, ops::Range, time::Duration};

use jiff::Timestamp;
use proptest::{prelude::*, test_runner::RngSeed};

use super::*;
use crate::{finding::Outcome, fleet::hostlist::expand, pci::PciAddress};

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fault {
    /// To this share of its rate.
    Slow(f64),
    Wrong,
    /// In these rounds only.
    WrongIn(&'static [u64]),
    Hangs,
    Down,
    /// Its own GPU cannot be used, and another gives a quarter of the rate.
    DistantGpu,
}

struct Cluster {
    nodes: usize,
    rails: usize,
    gpus: usize,
    faults: BTreeMap<(Member, usize), Fault>,
    absent: Vec<Member>,
    /// With the first step that each does not answer. The look is step 0.
    deaths: BTreeMap<Member, u64>,
    busy: Vec<Member>,
    without_nccl: Vec<Member>,
    /// These lack the GPU of rail 1, and do not know it.
    lost_a_gpu: Vec<Member>,
    expected_ports: usize,
    floor_gbps: Option<f64>,
    /// The share of tests that others' traffic halves.
    disturbed: f64,
    seed: u64,
}

fn pci(bus: usize) -> PciAddress {
    format!("{bus:x}:00.0").parse().unwrap()
}

impl Cluster {
    fn of(nodes: usize, rails: usize) -> Self {
        Self {
            nodes,
            rails,
            gpus: 8,
            faults: BTreeMap::new(),
            absent: Vec::new(),
            deaths: BTreeMap::new(),
            busy: Vec::new(),
            without_nccl: Vec::new(),
            lost_a_gpu: Vec::new(),
            expected_ports: 0,
            floor_gbps: None,
            disturbed: 0.0,
            seed: 1,
        }
    }

    fn with(mut self, node: Member, rail: usize, fault: Fault) -> Self {
        self.faults.insert((node, rail), fault);
        self
    }

    fn with_all(self, nodes: Range<Member>, rail: usize, fault: Fault) -> Self {
        nodes.fold(self, |cluster, node| cluster.with(node, rail, fault))
    }

    /// The adapters are numbered as they are found, so the names move up behind a missing one.
    fn offer(&self, node: Member) -> Offer {
        let up =
            (0..self.rails).filter(|&rail| self.faults.get(&(node, rail)) != Some(&Fault::Down));
        let lost_a_gpu = self.lost_a_gpu.contains(&node);
        let is_distant = |rail| self.faults.get(&(node, rail)) == Some(&Fault::DistantGpu);
        let borrows = |rail| is_distant(rail) || lost_a_gpu && rail == 1;
        let port = |(found, rail)| Port {
            pci: Some(pci(rail)),
            adapter: format!("mlx5_{found}"),
            number: 1,
            gpu: Some(pci(0x80 + if borrows(rail) { 0 } else { rail % self.gpus })),
            gpu_is_distant: is_distant(rail),
            link_gbps: Some(400),
        };
        Offer {
            ports: up.enumerate().map(port).collect(),
            nccl: match self.without_nccl.contains(&node) {
                true => Err("no NCCL".into()),
                false => Ok(pci(0x80)),
            },
            usable_gpus: self.gpus - usize::from(lost_a_gpu),
            dead_gpus: Vec::new(),
            expected_ports: self.expected_ports,
        }
    }

    fn is_dead(&self, node: Member, step: u64) -> bool {
        self.deaths.get(&node).is_some_and(|&death| death <= step)
    }

    fn test(&self, sides: &[(Member, &Side)], step: u64, dice: &mut fastrand::Rng) -> Reading {
        assert_eq!(sides.len(), sides[0].1.ranks);
        let mut gbps = 380.0 + 20.0 * dice.f64();
        if dice.f64() < self.disturbed {
            gbps /= 2.0;
        }
        let rail_of = |side: &Side| Some(usize::from(side.port.as_ref()?.pci?.bus));
        let rail = rail_of(sides[0].1);
        assert!(sides.iter().all(|(_, side)| rail_of(side) == rail));
        let rails = rail.map_or(0..self.rails.max(1), |rail| rail..rail + 1);
        let ports = sides
            .iter()
            .flat_map(|(node, _)| rails.clone().map(|rail| (*node, rail)));
        let mut readings = Vec::from_iter(ports.map(|port| match self.faults.get(&port) {
            _ if self.is_dead(port.0, step) => Reading::Failed("no answer".into()),
            Some(Fault::Slow(share)) => Reading::Rate(gbps * share),
            Some(Fault::DistantGpu) => Reading::Rate(gbps / 4.0),
            Some(Fault::Wrong) => Reading::Wrong("1 wrong element".into()),
            Some(Fault::WrongIn(steps)) if steps.contains(&step) => {
                Reading::Wrong("1 wrong element".into())
            }
            Some(Fault::Hangs) => Reading::Failed("no answer".into()),
            _ => Reading::Rate(gbps),
        }));
        readings.push(Reading::Rate(gbps));
        Reading::worst(&readings).unwrap().clone()
    }

    fn replies(&self, orders: &Step, step: u64, dice: &mut fastrand::Rng) -> Replies {
        fn sides(task: &Task) -> &[Side] {
            match task {
                Task::Pairs(_, sides) => sides,
                Task::AllReduce(side) => std::slice::from_ref(side),
                Task::Look | Task::Tell => &[],
            }
        }
        let mut tests: BTreeMap<usize, Vec<(Member, &Side)>> = BTreeMap::new();
        for (node, task) in orders.tasks() {
            for (place, side) in sides(task).iter().enumerate() {
                let shares_memory = sides(task)[..place]
                    .iter()
                    .any(|other| other.gpu == side.gpu);
                assert!(!shares_memory, "{task:?}");
                tests.entry(side.test).or_default().push((node, side));
            }
        }
        let readings = Vec::from_iter(tests.values().map(|sides| self.test(sides, step, dice)));
        let reply = |node, task: &Task| match task {
            Task::Look if self.busy.contains(&node) => Reply::Withdrawn("a job is here".into()),
            Task::Look => Reply::Offer(self.offer(node)),
            Task::Tell => Reply::Told,
            _ => Reply::Readings(
                sides(task)
                    .iter()
                    .map(|side| readings[side.test].clone())
                    .collect(),
            ),
        };
        let living = orders
            .tasks()
            .filter(|(node, _)| !self.is_dead(*node, step));
        living
            .map(|(node, task)| (node, reply(node, task)))
            .collect()
    }

    /// Gives the report as it was told.
    fn run(&self) -> FabricReport {
        let names = Vec::from_iter((0..self.nodes).map(|node| format!("n{node}")));
        let arrived = Vec::from_iter((0..self.nodes).filter(|node| !self.absent.contains(node)));
        let settings = Settings {
            seed: self.seed,
            timeout: Duration::from_secs(30),
            slow_percent: 20,
            floor_gbps: self.floor_gbps,
        };
        let (mut run, mut dice) = (
            Run::new(names, &arrived, settings),
            fastrand::Rng::with_seed(self.seed),
        );
        for step in 0..100 {
            let replies = self.replies(&run.step(), step, &mut dice);
            let is_told = replies.values().any(|reply| *reply == Reply::Told);
            let told = is_told.then(|| run.report(Timestamp::UNIX_EPOCH));
            run.take(&replies);
            if let Some(report) = told {
                assert_eq!(run.step().0[0], Order::End(report.outcome));
                return report;
            }
        }
        panic!("the run does not end");
    }
}

/// Such as `fail wrong n3 mlx5_1`.
fn findings(report: &FabricReport) -> Vec<String> {
    let line = |finding: &Finding| {
        let [node, port] =
            [&finding.node, &finding.port].map(|name| name.as_deref().unwrap_or("-"));
        format!("{} {} {node} {port}", finding.outcome, finding.problem)
    };
    report.findings.iter().map(line).collect()
}

/// Checks that the report names the ports with faults, and no others.
#[track_caller]
fn assert_exact(cluster: &Cluster, report: &FabricReport) {
    let mut wanted = Vec::from_iter(cluster.faults.iter().map(|((node, rail), fault)| {
        let what = match fault {
            Fault::Slow(_) => "warn slow",
            Fault::Hangs => "fail broken",
            Fault::Down => "warn down",
            Fault::DistantGpu => "unknown undecided",
            Fault::Wrong | Fault::WrongIn(_) => "fail wrong",
        };
        format!("{what} n{node} mlx5_{rail}")
    }));
    let mut found = findings(report);
    wanted.sort();
    found.sort();
    assert_eq!(found, wanted, "seed {}", cluster.seed);
}

#[test]
fn among_4096_nodes_the_bad_percent_is_found_in_four_rounds_and_nobody_else() {
    for seed in 0..4 {
        let mut cluster = Cluster {
            seed,
            disturbed: 0.002,
            ..Cluster::of(4096, 8)
        };
        let mut dice = fastrand::Rng::with_seed(seed);
        // Bad nodes come scattered, or side by side as in one rack, where they meet each other.
        let bad = match seed % 2 {
            0 => dice.choose_multiple(0..4096, 41),
            _ => Vec::from_iter(2000..2041),
        };
        for &node in &bad {
            let fault = dice
                .choice([
                    Fault::Slow(0.25),
                    Fault::Slow(0.7),
                    Fault::Wrong,
                    Fault::Hangs,
                ])
                .unwrap();
            let rail = dice.usize(..8);
            let rails = if dice.bool() { 0..8 } else { rail..rail + 1 };
            cluster
                .faults
                .extend(rails.map(|rail| ((node, rail), fault)));
        }
        let report = cluster.run();
        assert_exact(&cluster, &report);
        assert!(report.rounds <= 4, "seed {seed}: {} rounds", report.rounds);
        assert_eq!(expand(&report.exclude).unwrap().len(), 41);
        assert_eq!(
            (report.all_reduce.outcome, report.all_reduce.nodes),
            (Outcome::Pass, 4096 - 41)
        );
    }
}

#[test]
fn a_healthy_cluster_takes_one_round_or_two_if_a_node_is_left_over() {
    for (nodes, rounds) in [(2, 1), (64, 1), (65, 2)] {
        let report = Cluster::of(nodes, 8).run();
        assert_eq!(
            (report.outcome, report.rounds, &*report.exclude),
            (Outcome::Pass, rounds, "")
        );
        assert_eq!(report.all_reduce.nodes, nodes);
    }
}

#[test]
fn any_one_or_two_bad_nodes_are_named_while_two_good_ones_remain() {
    let kinds = [Fault::Slow(0.5), Fault::Wrong, Fault::Hangs];
    for (nodes, one) in (3..=4).flat_map(|nodes| (0..nodes).map(move |one| (nodes, one))) {
        for other in (one..nodes).filter(|&other| nodes > 3 || other == one) {
            for (first, second) in kinds
                .iter()
                .flat_map(|first| kinds.map(|second| (*first, second)))
            {
                let cluster = Cluster::of(nodes, 1)
                    .with(one, 0, first)
                    .with(other, 0, second);
                assert_exact(&cluster, &cluster.run());
            }
        }
    }
}

#[test]
fn of_two_nodes_neither_is_blamed_but_the_rail_is_named() {
    let report = Cluster::of(2, 2).with(0, 1, Fault::Wrong).run();
    assert_eq!(findings(&report), ["fail wrong - mlx5_1"]);
    assert_eq!((report.outcome, &*report.exclude), (Outcome::Fail, ""));
}

#[test]
fn a_rail_that_works_for_nobody_blames_no_node() {
    let cluster = Cluster::of(16, 2).with_all(0..16, 1, Fault::Hangs);
    let report = cluster.run();
    assert_eq!(findings(&report), ["fail broken - mlx5_1"]);
    assert_eq!((report.rounds, &*report.exclude), (3, ""));
}

#[test]
fn a_low_rate_fails_only_under_a_floor() {
    let under = |floor_gbps| {
        findings(
            &Cluster {
                floor_gbps,
                ..Cluster::of(8, 1).with(5, 0, Fault::Slow(0.5))
            }
            .run(),
        )
    };
    assert_eq!(under(None), ["warn slow n5 mlx5_0"]);
    assert_eq!(under(Some(100.0)), ["warn slow n5 mlx5_0"]);
    assert_eq!(under(Some(300.0)), ["fail slow n5 mlx5_0"]);
    assert_eq!(
        under(Some(500.0)),
        ["fail slow - mlx5_0", "fail slow n5 mlx5_0"]
    );
}

#[test]
fn wrong_data_that_comes_and_goes_is_never_forgotten() {
    let wrong_in = |rounds| findings(&Cluster::of(16, 1).with(6, 0, Fault::WrongIn(rounds)).run());
    assert_eq!(wrong_in(&[1]), ["fail wrong - mlx5_0"]);
    assert_eq!(wrong_in(&[1, 4]), ["fail wrong n6 mlx5_0"]);
}

#[test]
fn a_missing_adapter_is_named_though_the_others_have_taken_its_name() {
    let report = Cluster::of(6, 4)
        .with(2, 1, Fault::Down)
        .with(2, 3, Fault::Wrong)
        .run();
    assert_eq!(
        findings(&report),
        ["fail wrong n2 mlx5_2", "warn down n2 mlx5_1"]
    );
    assert_eq!(report.nodes[2].ports[3].problem, Some(Problem::Wrong));
}

#[test]
fn ports_that_share_a_gpu_take_turns() {
    let cluster = Cluster {
        gpus: 2,
        ..Cluster::of(8, 4).with(3, 2, Fault::Hangs)
    };
    assert_exact(&cluster, &cluster.run());
}

#[test]
fn a_node_that_dies_at_any_step_is_named_alone() {
    // Look, three rounds, all-reduce, and the report, which the first node would tell.
    for step in 0..6 {
        let report = Cluster {
            deaths: [(0, step)].into(),
            ..Cluster::of(4, 2)
        }
        .run();
        assert_eq!(findings(&report), ["fail lost n0 -"], "step {step}");
        assert_eq!(report.all_reduce.outcome, Outcome::Pass);
    }
}

#[test]
fn an_absent_node_is_excluded_and_a_busy_one_is_not() {
    let cluster = Cluster {
        absent: vec![1],
        busy: vec![2],
        without_nccl: vec![3],
        ..Cluster::of(8, 1)
    };
    let report = cluster.run();
    assert_eq!(
        findings(&report),
        [
            "fail absent n1 -",
            "unknown untested n2 -",
            "unknown untested n3 -"
        ]
    );
    assert_eq!((&*report.exclude, report.all_reduce.nodes), ("n1", 5));
}

#[test]
fn without_nccl_it_uses_rdma_and_without_ports_too_it_cannot_tell() {
    let without_nccl = |rails| Cluster {
        without_nccl: Vec::from_iter(0..6),
        ..Cluster::of(6, rails)
    };
    let cluster = without_nccl(2).with(4, 1, Fault::Wrong);
    let report = cluster.run();
    assert_exact(&cluster, &report);
    assert_eq!(
        (report.transport, report.all_reduce.outcome),
        (Transport::Rdma, Outcome::Skipped)
    );
    assert_eq!(without_nccl(0).run().outcome, Outcome::Unknown);
}

#[test]
fn without_ports_nccl_still_finds_the_node() {
    let report = Cluster::of(6, 0).with(4, 0, Fault::Slow(0.1)).run();
    assert_eq!(findings(&report), ["warn slow n4 -"]);
}

#[test]
fn a_rail_under_half_of_its_link_warns_and_excludes_nobody() {
    let at = |share| {
        Cluster::of(8, 2)
            .with_all(0..8, 1, Fault::Slow(share))
            .run()
    };
    let report = at(0.45);
    assert_eq!(findings(&report), ["warn slow - mlx5_1"]);
    assert_eq!((report.outcome, &*report.exclude), (Outcome::Warn, ""));
    assert_eq!(at(0.55).outcome, Outcome::Pass);
}

#[test]
fn a_rail_that_most_nodes_or_all_have_lost_is_named() {
    let lost_by = |nodes, expected_ports| {
        let cluster = Cluster {
            expected_ports,
            ..Cluster::of(8, 4)
        };
        let report = cluster.with_all(0..nodes, 3, Fault::Down).run();
        assert_eq!(report.exclude, "");
        findings(&report)
    };
    assert_eq!(lost_by(6, 0), ["warn down - mlx5_3"]);
    assert_eq!(lost_by(8, 4), ["warn down - -"]);
    assert_eq!(lost_by(0, 4), [""; 0]);
}

#[test]
fn if_half_of_the_nodes_are_absent_none_is_excluded() {
    let without = |first| {
        Cluster {
            absent: Vec::from_iter(first..8),
            ..Cluster::of(8, 1)
        }
        .run()
    };
    let (half, fewer) = (without(4), without(5));
    assert_eq!((half.outcome, &*half.exclude), (Outcome::Unknown, ""));
    assert!(half.findings[0].detail.contains("clush needs -f"));
    assert_eq!((fewer.outcome, &*fewer.exclude), (Outcome::Fail, "n[5-7]"));
}

#[test]
fn a_port_without_its_own_gpu_is_not_called_slow() {
    let cluster = Cluster::of(8, 2).with(3, 1, Fault::DistantGpu);
    assert_exact(&cluster, &cluster.run());

    let cluster = Cluster {
        lost_a_gpu: vec![3],
        ..Cluster::of(8, 2)
    };
    let report = cluster.with(3, 1, Fault::Slow(0.25)).run();
    assert_eq!(
        findings(&report),
        ["unknown undecided n3 mlx5_1", "unknown untested n3 -"]
    );
    assert_eq!(report.exclude, "");
}

#[test]
fn a_job_with_fewer_gpus_than_ports_judges_all_but_the_distant_rates() {
    let cluster = || Cluster::of(8, 2).with_all(0..8, 1, Fault::DistantGpu);
    let report = cluster().run();
    assert_eq!(findings(&report), ["skipped untested - mlx5_1"]);
    assert_eq!(
        (report.outcome, report.all_reduce.nodes),
        (Outcome::Pass, 8)
    );

    let with_floor = Cluster {
        floor_gbps: Some(300.0),
        ..cluster()
    };
    assert_eq!(findings(&with_floor.run()), ["unknown untested - mlx5_1"]);

    let faulty = (cluster().with(2, 0, Fault::Slow(0.5))).with(5, 1, Fault::Wrong);
    assert_eq!(faulty.run().exclude, "n[2,5]");
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn whatever_breaks_no_good_node_is_excluded_and_no_wrong_one_passes(
        nodes in 2..24usize,
        faults in prop::collection::vec((0..24usize, 0..2usize, 0..3usize), 0..12),
        deaths in prop::collection::btree_map(1..24usize, 0..5u64, 0..4),
    ) {
        let mut cluster = Cluster { deaths, ..Cluster::of(nodes, 2) };
        for (node, rail, kind) in faults {
            cluster = cluster.with(node, rail, [Fault::Slow(0.5), Fault::Wrong, Fault::Hangs][kind]);
        }
        let report = cluster.run();
        for (member, node) in report.nodes.iter().enumerate() {
            let faults = [0, 1].map(|rail| cluster.faults.get(&(member, rail)));
            if faults == [None; 2] && !cluster.deaths.contains_key(&member) {
                prop_assert!(matches!(node.outcome, Outcome::Pass | Outcome::Unknown), "{:?}", node);
            } else if faults.contains(&Some(&Fault::Wrong)) {
                prop_assert!(report.outcome > Outcome::Warn);
            }
        }
    }
}
