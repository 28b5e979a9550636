//! The daemon drains and undrains through stand-ins for the schedulers' commands. They keep the
//! node's state in /sim/state and /sim/comment, and print what the schedulers' manuals show.

use gpunode_core::{report::Verdict, scheduler::View};
use gpunode_sim::stage::Daemon;

use crate::{load::wait_until, rig::Rig};

/// Each command notes its call, and fails while /sim/outage exists.
const PREAMBLE: &str = r#"echo "${0##*/} $*" >>calls
[ ! -e outage ] || { echo 'cannot reach the server' >&2; exit 1; }
put() { printf %s "$2" >"$1.new" && mv "$1.new" "$1"; }
state=$(cat state) comment=$(cat comment) jobs=$(cat jobs)
"#;

struct StandIn {
    kind: &'static str,
    commands: &'static [(&'static str, &'static str)],
    open: &'static str,
    closed: &'static str,
    /// The prolog, and the variable that names its job.
    prolog: (&'static str, &'static str),
}

const PBS: StandIn = StandIn {
    kind: "pbs",
    commands: &[(
        "pbsnodes",
        r#"case "$# $1 $2 $4" in
        '4 -o -C gn1') put comment "$3"; put state offline ;;
        '4 -r -C gn1') put comment "$3"; put state free ;;
        '1 gn1  ') printf 'gn1\n     Mom = gn1\n     state = %s\n' "$state"
            [ "$jobs" = 0 ] || echo '     jobs = 7.head/0'
            [ -z "$comment" ] || printf '     comment = %s\n' "$comment" ;;
        *) exit 2 ;;
        esac"#,
    )],
    open: "free",
    closed: "offline",
    prolog: ("pbs", "PBS_JOBID"),
};

const LSF: StandIn = StandIn {
    kind: "lsf",
    commands: &[
        (
            "bhosts",
            r#"[ "$*" = '-l gn1' ] || exit 2
            printf 'HOST  gn1\nSTATUS  CPUF  JL/U  MAX  NJOBS  RUN\n%s  1.00  -  2  %s  0\n' "$state" "$jobs"
            [ -z "$comment" ] || printf '\n ADMIN ACTION COMMENT: "%s"\n' "$comment""#,
        ),
        (
            "badmin",
            r#"case "$# $1 $2 $4" in
            '4 hclose -C gn1') put comment "$3"; put state closed_Adm ;;
            '2 hopen gn1 ') put state ok; put comment '' ;;
            *) exit 2 ;;
            esac"#,
        ),
    ],
    open: "ok",
    closed: "closed_Adm",
    prolog: ("lsf", "LSB_JOBID"),
};

/// The admin keeps spare.q disabled, so qmod must never be asked about it.
const GRID_ENGINE: StandIn = StandIn {
    kind: "grid-engine",
    commands: &[
        (
            "qstat",
            r#"[ "$*" = '-f -q *@gn1' ] || exit 2
            echo 'queuename  qtype resv/used/tot. load_avg arch  states'
            echo "gpu.q@gn1  BIP  0/$jobs/8  0.10  lx-amd64  $state"
            echo 'spare.q@gn1  BIP  0/0/8  0.10  lx-amd64  d'"#,
        ),
        (
            "qmod",
            r#"case "$*" in
            '-d gpu.q@gn1') put state d ;;
            '-e gpu.q@gn1') put state '' ;;
            *) exit 2 ;;
            esac"#,
        ),
    ],
    open: "",
    closed: "d",
    prolog: ("grid-engine-prolog", "JOB_ID"),
};

const ALL: [&StandIn; 3] = [&PBS, &LSF, &GRID_ENGINE];

struct Link {
    _daemon: Daemon,
    rig: Rig,
}

impl Link {
    fn start(scheduler: &StandIn) -> Self {
        let rig = Rig::new(1);
        for (name, value) in [("state", scheduler.open), ("comment", ""), ("jobs", "0")] {
            rig.node.write(&format!("/sim/{name}"), value).unwrap();
        }
        for (name, script) in scheduler.commands {
            let folder = rig.install(name, &format!("{PREAMBLE}{script}"));
            rig.configure(&format!(
                "[scheduler]\nkind = '{}'\nnode-name = 'gn1'\ninterval = '200ms'\nbin-dir = {folder:?}",
                scheduler.kind
            ));
        }
        let _daemon = rig.start();
        Self { _daemon, rig }
    }

    fn set(&self, name: &str, value: &str) {
        self.rig.node.write(&format!("/sim/{name}"), value).unwrap();
    }

    /// The node's state once the daemon has had whole rounds in which to change it.
    fn settled_state(&self) -> String {
        let calls = || self.rig.text_of("/sim/calls").lines().count();
        let enough = calls() + 8;
        wait_until("more rounds", || calls() >= enough);
        self.rig.text_of("/sim/state")
    }

    fn wait_for_view(&self, wanted: impl Fn(&View) -> bool) {
        self.rig.wait_for("the scheduler's view", |report| {
            report.scheduler.as_ref().is_some_and(&wanted)
        });
    }

    fn break_gpu(&self) {
        self.rig.ctl(&["drill", "79"]);
        self.rig.wait_for_verdict(Verdict::Drained);
    }

    fn mend_gpu(&self) {
        self.rig.ctl(&["drill", "--clear"]);
        self.rig.wait_for_verdict(Verdict::Healthy);
    }
}

#[test]
fn a_fault_closes_the_node_again_if_need_be_and_its_repair_opens_it() {
    for scheduler in ALL {
        let link = Link::start(scheduler);
        link.break_gpu();
        link.wait_for_view(|view| view.drained_and_empty);
        let status = link.rig.ctl(&["status"]).stdout;
        let label = format!("  {}: ", scheduler.kind);
        let shown = status.lines().find(|line| line.starts_with(&label));
        assert!(shown.unwrap().contains("(gpunode: drill-xid79"), "{status}");

        link.set("state", scheduler.open);
        assert_eq!(link.settled_state(), scheduler.closed);
        link.mend_gpu();
        assert_eq!(link.settled_state(), scheduler.open);
        assert_eq!(link.rig.text_of("/sim/comment"), "");
        let log = link.rig.daemon_log();
        assert!(!log.contains("will try again"), "{log}");
    }
}

#[test]
fn an_admins_drain_survives_a_whole_fault() {
    for scheduler in ALL {
        let link = Link::start(scheduler);
        link.set("comment", "fan");
        link.set("state", scheduler.closed);
        link.wait_for_view(|view| view.drained_and_empty);
        link.break_gpu();
        assert_eq!(link.settled_state(), scheduler.closed);
        link.mend_gpu();
        assert_eq!(link.settled_state(), scheduler.closed);
        assert_eq!(link.rig.text_of("/sim/comment"), "fan");
    }
}

#[test]
fn nothing_changes_while_the_state_cannot_be_read() {
    for scheduler in ALL {
        let link = Link::start(scheduler);
        link.set("outage", "");
        link.wait_for_view(|view| view.trouble.is_some());
        link.break_gpu();
        link.settled_state();
        link.rig
            .ctl(&["status"])
            .says("state unknown")
            .says("cannot reach the server");
        let calls = link.rig.text_of("/sim/calls");
        let read = calls.lines().next().unwrap();
        assert!(calls.lines().all(|call| call == read), "{calls}");

        link.rig.node.remove("/sim/outage").unwrap();
        assert_eq!(link.settled_state(), scheduler.closed);
    }
}

#[test]
fn a_claim_ends_once_the_scheduler_says_that_the_node_is_empty() {
    for scheduler in ALL {
        let link = Link::start(scheduler);
        link.set("jobs", "1");
        let (prolog, variable) = scheduler.prolog;
        link.rig.hook_with(prolog, &[(variable, "7")]).exits(0);
        link.settled_state();
        link.rig.ctl(&["diag", "sm"]).exits(3).says("job 7");

        link.set("jobs", "0");
        link.settled_state();
        link.rig.ctl(&["diag", "sm"]).exits(0);
    }
}

#[test]
fn a_missing_command_is_shown_and_drains_nothing() {
    let rig = Rig::new(1);
    let folder = rig.install("nothing", "");
    rig.configure(&format!(
        "[scheduler]\nkind = 'slurm'\nbin-dir = {folder:?}"
    ));
    let _daemon = rig.start();
    rig.wait_for("the scheduler's view", |report| report.scheduler.is_some());
    rig.ctl(&["status"])
        .exits(0)
        .says("slurm: state unknown; cannot run scontrol (is scheduler.bin-dir right?)");
}
