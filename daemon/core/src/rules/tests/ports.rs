use super::*;
use crate::{
    finding::Outcome::{Fail, Pass, Warn},
    stored::{Parts, Records, migrate_from_format_1},
};

fn down(port: Port) -> Port {
    Port {
        is_active: false,
        gigabits: Some(10),
        ..port
    }
}

fn with_ports(ports: Vec<Port>) -> Node {
    let mut node = Node::healthy();
    node.survey.host.ports = Some(ports);
    assert_eq!(node.outcomes("network-ports"), [Pass]);
    node
}

fn after(node: &mut Node, ports: Vec<Port>, check: &str) -> Outcome {
    node.survey.host.ports = Some(ports);
    node.outcomes::<3>(check)[2]
}

#[test]
fn a_port_is_known_by_its_guid_or_its_slot_whatever_its_name() {
    let (cabled, spare) = (port("mlx5_0", 0xa1), down(port("mlx5_1", 0xb1)));
    let moved = Port {
        pci: port("", 0xc1).pci,
        ..cabled.clone()
    };
    let replaced = Port {
        guid: Some("another".into()),
        ..port("ibp161s0", 0xa1)
    };
    for (ports, outcome) in [
        (vec![port("mlx5_1", 0xa1), down(port("mlx5_0", 0xb1))], Pass),
        (vec![moved], Pass),
        (vec![replaced], Pass),
        (vec![down(port("mlx5_1", 0xa1)), port("mlx5_0", 0xb1)], Fail),
    ] {
        let mut node = with_ports(vec![cabled.clone(), spare.clone()]);
        assert_eq!(
            after(&mut node, ports.clone(), "infiniband"),
            outcome,
            "{ports:?}"
        );
    }
}

#[test]
fn an_adapter_that_takes_a_lost_ones_address_does_not_stand_in_for_it() {
    let (lost, other) = (port("mlx5_0", 0xa1), port("mlx5_1", 0xa2));
    let moved = Port {
        guid: other.guid.clone(),
        ..lost.clone()
    };
    let mut node = with_ports(vec![lost, other]);
    assert_eq!(after(&mut node, vec![moved], "infiniband"), Fail);
}

#[test]
fn a_port_that_format_1_knew_by_name_is_still_watched_and_then_outlives_a_renaming() {
    let migrated = || {
        let checks = serde_json::json!({"infiniband_up": ["mlx5_0/1"]});
        let parts = migrate_from_format_1(Parts::from([("checks".into(), checks)])).unwrap();
        Node {
            engine: RuleEngine::from_record(Records::from_parts(parts).unwrap().checks),
            ..Node::healthy()
        }
    };
    let lost = vec![down(port("mlx5_0", 0xa1))];
    assert_eq!(after(&mut migrated(), lost, "infiniband"), Fail);
    let mut node = migrated();
    for name in ["mlx5_0", "ibp161s0"] {
        assert_eq!(after(&mut node, vec![port(name, 0xa1)], "infiniband"), Pass);
    }
}

#[test]
fn a_roce_port_that_is_down_or_a_slow_port_warns_until_it_recovers() {
    let sound = Port {
        is_ethernet: true,
        ..port("mlx5_0", 0xa1)
    };
    let slow = Port {
        gigabits: Some(100),
        ..sound.clone()
    };
    for bad in [down(sound.clone()), slow] {
        let mut node = with_ports(vec![sound.clone(), down(port("mlx5_1", 0xb1))]);
        assert_eq!(after(&mut node, vec![bad], "network-ports"), Warn);
        assert_eq!(node.outcomes("infiniband"), [Pass]);
        assert_eq!(after(&mut node, vec![sound.clone()], "network-ports"), Pass);
    }
}

#[test]
fn a_port_that_flaps_warns_for_a_while_and_one_switch_reboot_does_not() {
    let downed = |times| {
        vec![Port {
            times_down: Some(times),
            ..port("mlx5_0", 0xa1)
        }]
    };
    let mut node = with_ports(downed(40));
    assert_eq!(after(&mut node, downed(41), "network-ports"), Pass);
    assert_eq!(after(&mut node, downed(47), "network-ports"), Warn);
    assert_eq!(node.outcome_after(600, "network-ports"), Pass);
}
