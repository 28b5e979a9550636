//! What must hold after every step.

use gpunode_core::{batch_jobs::EPILOG_DEADLINE, report::Verdict, run::RunPlan};

use crate::{
    ledger::{Cause, Entry},
    machine::address,
    scheduler::Scheduler,
    tally::Reached,
    world::World,
};

impl World {
    /// A prolog may read any report, so each is checked as if one had.
    pub(crate) fn check_published(&mut self) {
        let Some(daemon) = &self.daemon else { return };
        let uptime = self.machine.now.uptime;
        if daemon
            .survey
            .as_ref()
            .is_some_and(|out| out.is_lost(uptime))
        {
            self.ledger.survey_lost();
        }
        let is_in_time = |(_, heard): &(String, _)| uptime < *heard + EPILOG_DEADLINE;
        assert!(
            daemon.epilogs.iter().all(is_in_time),
            "an epilog is held past its deadline"
        );
        let report = &daemon.report;
        let (verdict, is_pending) = (report.verdict, report.first_look_pending);
        assert!(
            report.operator_drain.is_some() || !self.ledger.is_drained,
            "an acknowledged drain was lost"
        );
        assert!(
            report.pause.is_some() || !self.ledger.is_paused,
            "an acknowledged pause was lost"
        );
        let admits = self.admits(verdict);
        if admits {
            self.check_admission(verdict);
            assert!(
                !(self.was_out() && self.ledger.last_look_was_bad()),
                "the node came back without a clean look"
            );
        }
        if !is_pending || verdict != Verdict::Unknown {
            self.ledger.last_verdict = Some(verdict);
        }
        if self.site.is_calm {
            assert!(
                !self.has_served || verdict != Verdict::Drained,
                "a node on which nothing is wrong was drained"
            );
            self.has_served |= admits;
            self.tally.count_if(admits, Reached::CalmStepInService);
        }
    }

    pub(crate) fn was_out(&self) -> bool {
        self.ledger
            .last_verdict
            .is_some_and(|verdict| !self.admits(verdict))
    }

    /// The design's table, apart from the core's own `Standing::admits`.
    pub(crate) fn admits(&self, verdict: Verdict) -> bool {
        match verdict {
            Verdict::Healthy | Verdict::Degraded => true,
            Verdict::Drained => false,
            Verdict::Unknown => !self.site.refuses_unknown,
        }
    }

    /// `verdict` lets a job start. The scheduler may give it any card in the machine.
    pub(crate) fn check_admission(&self, verdict: Verdict) {
        assert!(self.admits(verdict), "a hook admits a job on {verdict}");
        assert!(
            !self.ledger.is_drained && !self.ledger.is_paused,
            "a job is admitted although an operator holds the node"
        );
        let is_seated = |entry: &&Entry| {
            self.machine.cards().any(|card| card == entry.card)
                && self.ledger.can_know_of(entry.card)
        };
        for entry in self.ledger.entries.iter().filter(is_seated) {
            assert!(
                !entry.cause.is_known_bad(),
                "a job is admitted to a GPU that is known bad: {entry:?}"
            );
            // Every boot owes a test, and a daemon that cannot start must not drain a cluster.
            // Without one, the worker that gets lost is the hook's own.
            let lacks_daemon = self.daemon.is_none()
                && (entry.cause == Cause::Boot || self.machine.survey_workers_crash);
            let is_excused = entry.may_be_unprovable || self.ledger.is_blind() || lacks_daemon;
            assert!(
                is_excused && verdict == Verdict::Unknown,
                "a job is admitted on {verdict} to a GPU that owes a proof: {entry:?}"
            );
        }
    }

    /// A `diag` is the admin's choice, and the news of a job takes a moment to reach the core.
    pub(crate) fn check_run_may_start(&mut self, plan: &RunPlan) {
        assert!(!self.ledger.is_paused, "a run started during a pause");
        let Some(daemon) = self.daemon.as_ref().filter(|_| plan.request.seed.is_none()) else {
            return;
        };
        for job in &self.jobs {
            let is_tested = plan.gpus.iter().any(|gpu| gpu.pci == address(job.slot));
            let is_on_its_way = match self.site.has_prolog {
                true => !daemon.claimed.contains(&job.slot),
                false => self.is_open_unnoticed,
            };
            assert!(
                !is_tested || is_on_its_way,
                "a test started on GPU {}, which a job holds",
                job.slot
            );
            self.tally.count(Reached::RunBesideJob);
        }
    }

    /// After a round of the scheduler link.
    pub(crate) fn check_scheduler(&mut self) {
        let Some(report) = self.report() else { return };
        let admits = self.admits(report.verdict);
        if self.admin_holds_node {
            let holder = &self.scheduler;
            assert_eq!(
                *holder,
                Scheduler::DrainedByAdmin,
                "an admin's drain was undone"
            );
            (self.tally).count_if(admits, Reached::AdminsDrainLeftStanding);
        } else if !report.first_look_pending {
            let is_open = self.scheduler == Scheduler::Open;
            assert_eq!(is_open, admits, "the scheduler and the hooks disagree");
        }
    }
}
