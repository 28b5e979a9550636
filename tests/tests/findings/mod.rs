//! Ways to ask a report about its checks.

// Each suite uses its own part of this.
#![allow(dead_code, clippy::unwrap_used)]

use gpunode_core::{
    finding::{Check, Outcome},
    report::Report,
};
use gpunode_sim::node::SimNode;

use crate::rig::Rig;

#[derive(Debug, Clone, Copy)]
pub(crate) enum OnGpu {
    Node,
    Gpu(usize),
}

impl Rig {
    #[track_caller]
    pub(crate) fn check(&self, exit: i32) -> Report {
        self.ctl(&["check", "--json"]).exits(exit).report()
    }

    #[track_caller]
    pub(crate) fn wait_for_check(&self, name: &str, on: OnGpu, outcome: Outcome) -> Report {
        self.wait_for(&format!("{name} to be {outcome}"), |report| {
            report
                .check(name, on)
                .is_some_and(|check| check.outcome == outcome)
        })
    }
}

pub(crate) trait Findings {
    fn check(&self, name: &str, on: OnGpu) -> Option<&Check>;
    fn failures(&self) -> Vec<&str>;
    /// Asserts the check's outcome, and that its detail holds `text`.
    fn shows(&self, name: &str, on: OnGpu, outcome: Outcome, text: &str);
    /// Asserts that the first failure of this name advises `text`.
    fn advises(&self, name: &str, text: &str);
}

impl Findings for Report {
    fn check(&self, name: &str, on: OnGpu) -> Option<&Check> {
        let pci = match on {
            OnGpu::Node => None,
            OnGpu::Gpu(gpu) => Some(SimNode::pci(gpu)),
        };
        self.checks
            .iter()
            .find(|check| check.name == name && check.subject.pci == pci)
    }

    fn failures(&self) -> Vec<&str> {
        let failed = self
            .checks
            .iter()
            .filter(|check| check.outcome == Outcome::Fail);
        failed.map(|check| check.name.as_str()).collect()
    }

    #[track_caller]
    fn shows(&self, name: &str, on: OnGpu, outcome: Outcome, text: &str) {
        let check = self.check(name, on);
        assert!(
            check.is_some_and(|check| check.outcome == outcome && check.detail.contains(text)),
            "wanted {name} on {on:?} to be {outcome} with {text:?}, but got {check:?}"
        );
    }

    #[track_caller]
    fn advises(&self, name: &str, text: &str) {
        let mut named = self.checks.iter().filter(|check| check.name == name);
        let action = &named
            .find_map(|check| check.advice.as_ref())
            .unwrap()
            .action;
        assert!(action.contains(text), "no {text:?} in {action:?}");
    }
}
