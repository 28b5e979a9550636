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
set -u

folder=$PWD/fabric-$SLURM_JOB_ID
report=$folder/fabric.json
# A requeued job has the same number.
rm -f "$report"

# A node that fails must not end the tests of the others.
srun --no-kill --kill-on-bad-exit=0 --wait=0 --cpu-bind=none \
    gpunodectl diag fabric --rendezvous "$folder" "$@" &
srun=$!

# srun would wait for ever for a node that hangs, so it gets 10 s after the report.
seconds_left=10
while kill -0 $srun 2>/dev/null && ((seconds_left > 0)); do
    sleep 1
    [ -e "$report" ] && ((seconds_left--))
done

# The listing makes NFS look for the report again.
ls "$folder" >/dev/null && gpunodectl report "$report" --html "$folder.html"
((seconds_left > 0)) || exit 1
wait $srun
