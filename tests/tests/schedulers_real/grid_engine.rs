//! Grid Engine, set up from config/grid-engine.

use crate::host::{AS_USER, EXAMPLES, Host, output_of, sh, wait_for_output};

const LOGS: &str = "/var/spool/gridengine/{qmaster,execd/*}/messages";
const QUEUES: &str = "qstat -f -explain a";

/// A cluster with the queues gpu.q and spare.q, of which the admin has disabled the second.
fn start_cluster() {
    output_of(
        "set -e; root=/var/lib/gridengine spool=/var/spool/gridengine/spooldb
        rm -rf $spool/*
        su -s /bin/sh sgeadmin -c \"/usr/share/gridengine/scripts/init_cluster $root default $spool sgeadmin\"
        echo rig-host >$root/default/common/act_qmaster
        install -d -o sgeadmin /run/gridengine
        SGE_ROOT=$root /usr/lib/gridengine/sge_qmaster",
    );
    wait_for_output("qconf -sh", "rig-host");
    output_of(&format!(
        r#"set -e; cd /tmp; export SGE_SINGLE_LINE=1
        with() {{ sed -E "$(printf 's/^(%s) .*/\\1 %s/;' "$@")"; }}
        qconf -as rig-host
        qconf -sconf global | with load_report_time 0:0:1 min_uid 0 min_gid 0 >global
        qconf -Mconf global
        qconf -ssconf | with schedule_interval 0:0:1 job_load_adjustments NONE \
            schedd_job_info true >scheduler
        qconf -Msconf scheduler
        for queue in gpu.q spare.q; do
            qconf -sq | with qname $queue hostlist rig-host pe_list NONE slots 2 \
                load_thresholds np_load_avg=1000 >queue
            qconf -Aq queue
        done
        qmod -d spare.q
        {EXAMPLES}/grid-engine/set-up gpu.q
        SGE_ROOT=/var/lib/gridengine /usr/lib/gridengine/sge_execd"#
    ));
    wait_for_output("qhost -F gpunode_drained", "gpunode_drained=0");
}

/// The job prints to NAME.
fn submit(user: &str, name: &str, options: &str, script: &str) {
    let qsub = format!("{user} qsub -cwd -S /bin/sh -j y -o {name} {options}");
    output_of(&format!("echo '{script}' | {qsub}"));
}

#[test]
#[ignore = "needs tests/rig/run"]
fn the_load_sensor_stops_and_starts_jobs_with_the_verdict() {
    let host = Host::new(1, LOGS);
    let _daemon = host.start();
    start_cluster();
    submit(AS_USER, "first", "", "echo ran; exit 3");
    wait_for_output("cat first", "ran");
    let trace = format!("{AS_USER} gpunodectl trace --job 1 --verbose");
    wait_for_output(&trace, "exit status 3");

    host.break_gpu();
    wait_for_output(QUEUES, "alarm hl:gpunode_drained=1");
    submit(AS_USER, "second", "-N second", "echo ran");
    wait_for_output("qstat -j second", "overloaded: gpunode_drained=1");

    // The prolog sends back a job that the threshold has not stopped.
    output_of("qconf -rattr queue load_thresholds NONE gpu.q");
    wait_for_output(
        "cat /var/spool/gridengine/qmaster/messages",
        "rescheduling job",
    );
    assert!(!sh("cat second").stdout.contains("ran"));

    host.clear_fault();
    wait_for_output("cat second", "ran");
}

#[test]
#[ignore = "needs tests/rig/run"]
fn the_prolog_frees_the_gpus_and_the_epilog_gives_them_back() {
    let host = Host::new(1, LOGS);
    let _daemon = host.start();
    start_cluster();
    for (name, options) in [("plain", ""), ("array", "-t 3")] {
        host.burn();
        let script = "gpu-is-free 0 && echo alone; until rm done 2>&-; do sleep 0.1; done";
        submit("", name, options, script);
        wait_for_output(&format!("cat {name}"), "alone");
        host.diag_result();
        host.ctl(&["diag", "sm"]).exits(3).says("grid-engine job");
        output_of("touch done");
        wait_for_output("qstat -u '*' | wc -l", "0");
        host.ctl(&["diag", "sm"]).exits(0);
        assert_eq!(output_of(&format!("cat {name}")), "alone");
    }
}

#[test]
#[ignore = "needs tests/rig/run"]
fn the_daemon_disables_and_enables_only_its_own_queues() {
    let host = Host::new(1, LOGS);
    host.link_to("grid-engine");
    host.configure("scheduler.interval = '500ms'");
    let _daemon = host.start();
    start_cluster();
    host.break_gpu();
    wait_for_output("qselect -qs d", "gpu.q@rig-host");
    wait_for_output("gpunodectl status; true", "2 of 2 queues disabled");
    submit(AS_USER, "job", "", "echo ran");

    host.clear_fault();
    wait_for_output("cat job", "ran");
    assert_eq!(output_of("qselect -qs d"), "spare.q@rig-host");
}
