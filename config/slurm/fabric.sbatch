#!/bin/bash
# Finds the node or the port that slows or breaks jobs across nodes. From a shared folder:
#
#   sbatch --partition=gpu --nodes=64 --gpus-per-node=8 fabric.sbatch
#   sbatch --nodelist='gn[001-064]' --gpus-per-node=8 fabric.sbatch --floor-gbps 300
#
# Arguments go to `gpunodectl diag fabric`. It leaves the findings in fabric-JOB.txt, a heat map in
# fabric-JOB.html, and the JSON in fabric-JOB/fabric.json.
#SBATCH --job-name=gpunode-fabric
#SBATCH --output=fabric-%j.txt
#SBATCH --exclusive
#SBATCH --ntasks-per-node=1
#SBATCH --mem=0
#SBATCH --no-kill
#SBATCH --time=30
set -u

folder=$PWD/fabric-$SLURM_JOB_ID
report=$folder/fabric.json
# A requeued job has the same number.
rm -f "$report"

# A node that fails must not end the tests of the others.
srun=(srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none)
member=(gpunodectl diag fabric --rendezvous "$folder" "$@")

has_report() {
    # The listing makes NFS look for it again.
    ls "$folder" &>/dev/null && [ -e "$report" ]
}

# Usage: finish PID...; gives the highest exit status of these sruns.
# One would wait for ever for a node that hangs, so they get 10 s after the report.
finish() {
    local pid status seconds_left=10 highest=0
    for pid; do
        while kill -0 "$pid" 2>/dev/null && ((seconds_left > 0)); do
            sleep 1
            has_report && ((seconds_left--))
        done
        if kill -0 "$pid" 2>/dev/null; then
            status=1
        else
            wait "$pid"
            status=$?
        fi
        # Those above 3 are not gpunodectl's: the task was killed, or never started.
        ((status > 3)) && status=1
        ((status > highest)) && highest=$status
    done
    return $highest
}

"${srun[@]}" "${member[@]}" &
finish $!
status=$?

# srun aborts the whole step if it cannot start one task. A step for each node is more work for
# slurmctld, so it comes second. Status 2 is a mistake in the arguments.
if ! has_report && ((status != 2)); then
    echo "There is no report. Trying again, with one step for each node."
    pids=()
    for node in $(scontrol show hostnames "$SLURM_JOB_NODELIST"); do
        "${srun[@]}" --overlap --nodes=1 --ntasks=1 --nodelist="$node" \
            "${member[@]}" --expect "$SLURM_JOB_NODELIST" &
        pids+=($!)
    done
    finish "${pids[@]}"
    status=$?
fi

has_report && gpunodectl report "$report" --html "$folder.html"
exit $status
