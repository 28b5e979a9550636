# shellcheck shell=bash
# Booting, and the device nodes. NVIDIA's services here are stand-ins with the real ones' names.

prepare_a_drained_node_without_gpus() {
    rm /etc/gpunode/conf.d/cpu-node.toml
    # It slows the boot check, so that a slurmd which does not wait is caught.
    configure slow '[monitor.site-checks.slow]' 'command = "sleep 3"' 'timeout = "1m"'
    echo '## An edit.' >>/etc/gpunode/gpunode.toml
    gpunodectl drain --reason 'new fans'
}

a_node_without_gpus_boots_and_is_drained() {
    says running systemctl is-system-running --wait
    report_has 'any(.faults[]; .id == "gpu-count")'
    fails compgen -G '/dev/nvidia*'
}

a_drain_survives_a_reboot() {
    report_has '.operator_drain.reason == "new fans"'
}

# Writes in place, since the file is mounted over /proc/devices.
register_uvm_as() {
    printf '%s\n' 'Character devices:' '195 nvidia' '195 nvidiactl' "$1 nvidia-uvm" '' 'Block devices:' >devices
}

# Usage: is_node NAME MAJOR:MINOR
is_node() {
    [[ $(stat --format='%F %Hr:%Lr %a' "/dev/$1") == "character special file $2 666" ]] &&
        [[ $(readlink "/dev/char/$2") == "../$1" ]]
}

# One GPU in /proc/driver, and a module that does nothing. There is no NVML.
prepare_a_stand_in_driver() {
    local unit gpu=driver/nvidia/gpus/0000:3b:00.0
    mkdir -p $gpu
    printf 'Model: Stand-in\nDevice Minor: 2\n' >$gpu/information
    echo 'NVRM version: NVIDIA UNIX x86_64 Kernel Module  580.1.2  Stand-in' >driver/nvidia/version
    printf '%s\n' 'ModifyDeviceFiles: 1' 'DeviceFileUID: 0' 'DeviceFileGID: 0' 'DeviceFileMode: 438' >driver/nvidia/params
    register_uvm_as 234
    add_unit stand-in-driver \
        "sh -ec 'mount --bind $PWD/driver /proc/driver; mount --bind $PWD/devices /proc/devices; modprobe nvidia'" \
        '[Unit]' DefaultDependencies=no Before=sysinit.target
    # A sandbox has a /proc of its own.
    for unit in gpunode-devices gpunoded; do
        override $unit "BindReadOnlyPaths=$PWD/driver:/proc/driver $PWD/devices:/proc/devices"
    done
    add_unit nvidia-persistenced 'test -c /dev/nvidia2'
    add_unit nvidia-fabricmanager 'test -c /dev/nvidiactl'
}

device_nodes_are_there_before_the_services_that_need_them() {
    local unit
    is_node nvidiactl 195:255
    is_node nvidia2 195:2
    is_node nvidia-uvm 234:0
    is_node nvidia-uvm-tools 234:1
    grep ^nvidia_uvm /proc/modules
    for unit in nvidia-persistenced nvidia-fabricmanager; do
        was_ready_before gpunode-devices $unit
        was_ready_before $unit gpunoded
    done
}

a_node_with_a_broken_driver_boots_and_is_drained() {
    says running systemctl is-system-running --wait
    says 'libnvidia-ml.so.1 is not installed' jq .faults /run/seen-by-slurmd
    report_has 'any(.checks[]; .name == "device-nodes" and .outcome == "pass")'
}

device_nodes_follow_a_driver_reload() {
    gpunodectl pause
    rmmod nvidia_uvm nvidia
    register_uvm_as 237
    rm /dev/nvidia2
    modprobe nvidia
    eventually is_node nvidia-uvm 237:0
    eventually is_node nvidia2 195:2
    says drained gpunodectl unpause
    report_has '.pause == null'
}

# No event is queued, and no request that 90-gpunode.rules made is left.
udev_is_done() {
    udevadm settle && [[ -z $(systemctl list-units --no-legend 'run-*.service') ]]
}

an_unloaded_driver_stays_unloaded() {
    eventually udev_is_done
    udevadm control --stop-exec-queue
    rmmod nvidia_uvm nvidia
    modprobe nvidia
    rmmod nvidia
    udevadm control --start-exec-queue
    eventually udev_is_done
    fails grep ^nvidia /proc/modules
    modprobe nvidia
    eventually grep ^nvidia_uvm /proc/modules
    eventually udev_is_done
}

# Usage: move_driver_worker CGROUP; the worker that reads the driver's files.
move_driver_worker() {
    pgrep --parent "$(property gpunoded MainPID)" --full ' driver$' >"$1/cgroup.procs"
}

# Reading a pipe blocks as a sick driver does, and the old freezer holds off SIGKILL.
the_journal_explains_a_stuck_worker() {
    local version=driver/nvidia/version freezer=/run/freezer
    mkdir $freezer
    mount -t cgroup -o freezer freezer $freezer
    mkdir $freezer/stuck
    echo FROZEN >$freezer/stuck/freezer.state
    mv $version version
    mkfifo $version
    configure impatient '[monitor]' 'driver-timeout = "3s"' 'interval = "1s"' 'interval-without-persistence = "1s"'
    systemctl reload gpunoded
    eventually move_driver_worker $freezer/stuck
    mv version $version
    eventually says 'Subject: A gpunode worker is stuck' journalctl --catalog --unit=gpunoded
    echo THAWED >$freezer/stuck/freezer.state
    rm /etc/gpunode/conf.d/impatient.toml
}

a_unit_aliased_as_display_manager_is_noticed() {
    eventually report_has 'any(.checks[]; .name == "headless-boot" and .outcome == "pass")'
    add_unit gdm true Alias=display-manager.service
    systemctl set-default graphical.target
    systemctl reload gpunoded
    eventually report_has 'any(.checks[]; .name == "headless-boot" and .outcome == "warn" and (.detail | contains("gdm")))'
}
