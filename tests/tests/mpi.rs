//! `diag mpi`, on stand-ins and on Debian's MPICH and Open MPI.

#![allow(clippy::unwrap_used)]

mod rig;

use std::fs;

use gpunode_core::{finding::Outcome, run::TestResult};
use gpunode_sim::stage::eventually;
use rig::{Rig, Run};

/// MPI needs no GPU.
fn cpu_node(mpi: &str) -> Rig {
    let rig = Rig::new(0);
    rig.configure(&format!("[node]\nexpected-gpus = 0\n[mpi]\n{mpi}"));
    rig
}

fn diag(rig: &Rig, options: &[&str]) -> Run {
    rig.ctl(&[&["diag", "mpi", "--json"], options].concat())
}

fn result(run: &Run) -> TestResult {
    run.report().tests.remove(0)
}

/// A compiler that makes nothing, and a launcher that runs `script` with its last argument in `$log`.
fn install_stand_in(rig: &Rig, script: &str) {
    let launcher = format!("for log; do :; done\n{script}");
    rig.node.install_script("/usr/bin/mpicc", "").unwrap();
    rig.node
        .install_script("/usr/bin/mpirun", &launcher)
        .unwrap();
}

/// MPICH, with one of its calls replaced through the profiling interface.
fn spoilt_mpich(rig: &Rig, replacement: &str) -> Run {
    let source = format!("#include <mpi.h>\n#include <unistd.h>\n{replacement}");
    rig.node.write("/opt/spoilt.c", source).unwrap();
    let script = r#"exec mpicc.mpich "$@" "${0%/*}/spoilt.c""#;
    let mpicc = rig.node.install_script("/opt/mpicc", script).unwrap();
    let mpirun = "/usr/bin/mpirun.mpich";
    diag(
        rig,
        &["--mpicc", mpicc.to_str().unwrap(), "--mpirun", mpirun],
    )
}

fn assert_no_process_has(text: &str) {
    let any_left = || {
        let processes = fs::read_dir("/proc").unwrap().flatten();
        let mut commands = processes.flat_map(|it| fs::read_to_string(it.path().join("cmdline")));
        commands.any(|command| command.contains(text))
    };
    assert!(eventually(|| (!any_left()).then_some(())).is_some());
}

#[test]
fn no_mpi_is_skipped_unless_it_is_required() {
    let run = diag(&cpu_node(""), &[]).exits(3).says("no MPI");
    assert_eq!(result(&run).outcome, Outcome::Skipped);
    let run = diag(&cpu_node("required = true"), &[]).exits(1);
    assert_eq!(run.report().faults.len(), 1);
}

#[test]
fn a_launcher_that_runs_nothing_fails_and_drains_only_if_required() {
    for (settings, faults) in [("", 0), ("required = true", 1)] {
        let rig = cpu_node(settings);
        install_stand_in(&rig, "exit 0");
        let run = diag(&rig, &[]).exits(1).says("0 of 2 ranks finished");
        assert_eq!(run.report().faults.len(), faults);
    }
}

#[test]
fn the_launcher_is_not_root_and_gets_the_sites_settings() {
    let rig = cpu_node("mpirun-arguments = ['-x', 'a b']\nenvironment = { SITE = 'ours' }");
    install_stand_in(
        &rig,
        r#"[ "$(id -u)" != 0 ] && echo "$SITE,$2,$3,$4"; exit 9"#,
    );
    diag(&rig, &[])
        .exits(1)
        .says("exit status: 9: ours,a b,-n,2");
}

#[test]
fn a_hang_is_ended_with_ranks_that_left_the_launchers_session() {
    let rig = cpu_node("timeout = '3s'");
    let mark = format!("600.{}", fastrand::u64(..));
    let script = format!(
        r#"echo "1 2 enter MPI_Alltoallv" >>"$log"; trap '' TERM; setsid sleep {mark} & wait"#
    );
    install_stand_in(&rig, &script);
    diag(&rig, &[])
        .exits(1)
        .says("hung and were ended: rank 1 in MPI_Alltoallv");
    assert_no_process_has(&mark);
}

#[test]
#[ignore = "needs MPICH and Open MPI: see .ci/steps/mpi"]
fn mpich_and_open_mpi_pass() {
    for mpicc in ["/usr/bin/mpicc.mpich", "/usr/bin/mpicc.openmpi"] {
        let result = result(&diag(&cpu_node(""), &["--mpicc", mpicc]).exits(0));
        assert_eq!(result.outcome, Outcome::Pass, "{}", result.detail);
        assert!(result.metrics["values_checked"] > 1e6);
    }
}

#[test]
#[ignore = "needs MPICH and Open MPI: see .ci/steps/mpi"]
fn open_mpi_passes_on_a_node_without_ssh() {
    let rig = cpu_node("");
    let tools = ["gcc", "as", "ld"].map(|tool| {
        let script = format!(r#"exec /usr/bin/{tool} "$@""#);
        let path = format!("/opt/tools/{tool}");
        rig.node.install_script(&path, &script).unwrap()
    });
    let path = tools[0].parent().unwrap();
    rig.configure(&format!(
        "node.expected-gpus = 0\nmpi.environment.PATH = {path:?}"
    ));
    let run = diag(&rig, &["--mpicc", "/usr/bin/mpicc.openmpi"]).exits(0);
    assert_eq!(result(&run).outcome, Outcome::Pass);
}

#[test]
#[ignore = "needs MPICH and Open MPI: see .ci/steps/mpi"]
fn an_mpich_program_under_open_mpis_launcher_fails() {
    let rig = cpu_node("mpicc = '/usr/bin/mpicc.mpich'\nmpirun = '/usr/bin/mpirun.openmpi'");
    diag(&rig, &[]).exits(1).says("saw a world of 1");
}

#[test]
#[ignore = "needs MPICH and Open MPI: see .ci/steps/mpi"]
fn a_wrong_answer_is_caught_in_every_collective() {
    let idle = [
        (
            "MPI_Bcast",
            "void *b, int n, MPI_Datatype t, int r, MPI_Comm c",
        ),
        (
            "MPI_Alltoallv",
            "const void *s, const int *n, const int *o, MPI_Datatype t, \
             void *r, const int *m, const int *p, MPI_Datatype u, MPI_Comm c",
        ),
        (
            "MPI_Allreduce",
            "const void *s, void *r, int n, MPI_Datatype t, MPI_Op o, MPI_Comm c",
        ),
    ];
    let rig = cpu_node("");
    for (call, parameters) in idle {
        let run = spoilt_mpich(&rig, &format!("int {call}({parameters}) {{ return 0; }}"));
        run.exits(1).says(&format!("of 2: {call} gave"));
    }
    let crossed_tags = "int MPI_Isend(const void *b, int n, MPI_Datatype t, int to, int tag, \
        MPI_Comm c, MPI_Request *r) { return PMPI_Isend(b, n, t, to, tag ^ 1, c, r); }";
    spoilt_mpich(&rig, crossed_tags)
        .exits(1)
        .says("MPI_Waitall gave");
}

#[test]
#[ignore = "needs MPICH and Open MPI: see .ci/steps/mpi"]
fn a_real_hang_names_its_collective() {
    let hang = "int MPI_Allreduce(const void *s, void *r, int n, MPI_Datatype t, MPI_Op o, \
        MPI_Comm c) { return pause(); }";
    spoilt_mpich(&cpu_node("timeout = '8s'"), hang)
        .exits(1)
        .says("ranks 0, 1 in MPI_Allreduce");
}
