//! The test between two jobs, and the ledger, under a real Slurm.

use gpunode_sim::{
    cpu_device::{DeviceFault, Unit},
    stage::Daemon,
};

use crate::{
    host::{AS_USER, output_of, sh, wait_for_output},
    slurm_cluster::Cluster,
};

/// It says that it runs, and waits until it is told to end.
const WAITS: &str = "echo $$ >pid; until [ -e go ]; do sleep 0.1; done";

fn tested_cluster(settings: &str) -> (Cluster, Daemon) {
    let cluster = Cluster::new(1, "");
    let tests = "jobs.after-job = { enabled = true, min-gap = '0s' }
        tests = { slow-warn-percent = 99, slow-fail-percent = 99 }";
    cluster.drop_in("40-tests", tests).unwrap();
    let daemon = cluster.start_all(settings);
    cluster.ctl(&["diag"]).exits(0);
    (cluster, daemon)
}

fn start_waiting_job(cluster: &Cluster, then: &str) -> String {
    let job = output_of(&format!(
        "{AS_USER} sbatch --parsable --gres=gpu:1 --wrap='{WAITS}; {then}'"
    ));
    wait_for_output("cat pid && echo started", "started");
    cluster.wait_for_job(&job, "RUNNING");
    job
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_gpu_that_turns_bad_in_one_job_is_caught_before_the_next_and_that_job_is_named() {
    let (cluster, _daemon) = tested_cluster("");
    let spoilt = start_waiting_job(&cluster, "true");
    let next = cluster.submit("--gres=gpu:1", "touch ran");
    let unit = Unit("fp32");
    cluster
        .node
        .plant(0, DeviceFault::BadSm { sm: 1, unit })
        .unwrap();
    output_of("touch go");
    cluster.wait_for_job(&spoilt, "COMPLETED");
    assert!(
        cluster
            .settled_state()
            .starts_with("drained|gpunode: sm 0000:19:00")
    );

    // It was never sent to the node, so not even a prolog had to refuse it.
    sh(&format!("scontrol show job {next}"))
        .says("JobState=PENDING")
        .says("Restarts=0");
    sh("[ -e ran ]").exits(1);
    sh(&format!(
        "{AS_USER} gpunodectl trace --job {spoilt} --verbose"
    ))
    .exits(0)
    .says("hardware")
    .says("user nobody")
    .says("exit status 0");
    sh("gpunodectl trace --gpu 0")
        .says("served 1 batch job since")
        .says(&format!("\n{spoilt} "));
    sh(&format!("gpunodectl trace --job {next}")).exits(3);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_users_xid_31_is_the_applications_and_a_suspicion_from_a_job_drains_nothing() {
    let (cluster, _daemon) = tested_cluster("comment-on-jobs = true");
    let job = start_waiting_job(&cluster, "gpunodectl suspect --reason NaN; exit 3");
    let record = format!("pid={}, name=train, MMU Fault", output_of("cat pid"));
    cluster.node.log_xid(0, 31, &record).unwrap();
    output_of("touch go");
    cluster.wait_for_job(&job, "FAILED");
    sh("cat slurm-*.out").says("GPU 0 gets the test quick when its job has ended");
    (sh(&format!("gpunodectl trace --job {job}"))
        .says("application")
        .says("in \"train\""))
    .says("passed quick after the job");
    assert!(cluster.settled_state().starts_with("idle|"));
    assert_eq!(cluster.calls("update"), 0);
}

#[test]
#[ignore = "needs tests/rig/run"]
fn a_running_job_that_the_hardware_breaks_gets_an_admin_comment() {
    let (cluster, _daemon) = tested_cluster("comment-on-jobs = true");
    let job = start_waiting_job(&cluster, "true");
    output_of(&format!(
        "scontrol update JobId={job} AdminComment='rack 4.'"
    ));
    cluster
        .node
        .log_xid(0, 48, "An uncorrectable double bit error")
        .unwrap();
    let show = format!("scontrol show job {job}");
    wait_for_output(&show, "gpunode: hardware fault on rig-host GPU 0: Xid 48");
    sh(&show).says("AdminComment=rack 4. gpunode: ");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn the_comment_on_a_task_of_an_array_spares_the_other_tasks() {
    let cluster = Cluster::new(2, "");
    let _daemon = cluster.start_all("comment-on-jobs = true");
    let array = cluster.submit("--gres=gpu:1 --array=1-2 --mem=1", WAITS);
    wait_for_output("squeue --noheader --states=running | wc -l", "2");
    wait_for_output("gpunodectl trace --gpu 1", &array);
    // The last task keeps the array's number, and gets the second GPU.
    cluster.node.log_xid(1, 48, "A double bit error").unwrap();
    let comment = |task| format!("squeue -h -O admin_comment: --jobs {array}_{task}");
    wait_for_output(&comment(2), "gpunode: hardware fault on rig-host GPU 1");
    assert_eq!(output_of(&comment(1)), "(null)");
}
