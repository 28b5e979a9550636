# shellcheck shell=bash
# Debian's Slurm under its own units, set up from the packaged examples.

prepare_slurm() {
    local examples=/usr/share/gpunode/examples/slurm
    cp $examples/scheduler.toml /etc/gpunode/conf.d/
    echo CgroupPlugin=cgroup/v1 >/etc/slurm/cgroup.conf
    cat - $examples/slurm.conf >/etc/slurm/slurm.conf <<'END'
ClusterName=guest
SlurmctldHost=guest(127.0.0.1)
SlurmUser=slurm
StateSaveLocation=/var/lib/slurm/slurmctld
SlurmdSpoolDir=/var/lib/slurm/slurmd
ProctrackType=proctrack/linuxproc
MailProg=/bin/true
MessageTimeout=60
NodeName=guest NodeAddr=127.0.0.1
PartitionName=all Nodes=guest Default=YES
END
    # Without it, only the daemon can have changed the node's state.
    sed -i /^HealthCheck/d /etc/slurm/slurm.conf
    # getaddrinfo ignores 127.0.0.1 when it asks whether the host has an IPv4 address.
    add_unit second-address 'ip address add 127.0.0.2/8 dev lo' '[Unit]' Before=munge.service
    override slurmd 'ExecStartPre=cp /run/gpunode/status.json /run/seen-by-slurmd'
    systemctl --no-reload enable munge slurmctld slurmd
}

slurmd_starts_after_the_boot_check() {
    was_ready_before gpunode-devices gpunoded
    was_ready_before gpunoded slurmd
    jq --exit-status 'any(.checks[]; (.name | endswith("slow")) and .outcome == "pass")' /run/seen-by-slurmd
    rm /etc/gpunode/conf.d/slow.toml
}

slurm_shows() {
    says "$1" sinfo --noheader --format='%T %E'
}

the_sandbox_lets_scontrol_drain_and_undrain() {
    eventually slurm_shows 'drained gpunode: '
    configure cpu-node '[node]' 'expected-gpus = 0'
    systemctl reload gpunoded
    gpunodectl resume
    eventually slurm_shows 'idle '
}

a_job_runs_through_the_packaged_hooks() {
    says 65534 as_nobody timeout "$PATIENCE" srun --chdir=/ id --user
    eventually slurm_shows 'idle '
    gpunodectl drain --reason 'new fans'
    eventually slurm_shows 'new fans'
}

take_slurm_away() {
    rm /etc/gpunode/conf.d/{scheduler,cpu-node}.toml
    systemctl --no-reload disable slurmctld
    override slurmd Type=oneshot RemainAfterExit=yes ExecStart= ExecStart=true
}
