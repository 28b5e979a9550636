# shellcheck shell=sh
# What the scriptlets of both packages do. None of it may fail an installation.
#
# `systemctl daemon-reload` cuts running containers off from GPUs whose /dev/char links are
# missing. So a first installation makes the links, and then reloads only if it must.

UNITS="gpunode-devices.service gpunoded.service"

# False while an image is being built.
systemd_runs() {
    [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot
}

may_start() {
    [ ! -x /usr/sbin/policy-rc.d ] || /usr/sbin/policy-rc.d --quiet "$1" start || [ $? = 104 ]
}

is_enabled() {
    systemctl --quiet is-enabled "$1"
}

# The daemon is ready only after its boot test. Its start goes on when the wait ends.
briefly() {
    timeout 15 "$@" || true
}

start_services() {
    if may_start gpunode-devices.service && is_enabled gpunode-devices.service; then
        systemctl --no-block start gpunode-devices.service || true
    fi
    if ! may_start gpunoded.service; then
        return
    elif is_enabled gpunoded.service; then
        briefly systemctl restart gpunoded.service
    else
        briefly systemctl try-restart gpunoded.service
    fi
}

after_first_install() {
    command -v systemctl >/dev/null || return 0
    # With --root, systemctl makes the links itself and reloads nothing.
    # shellcheck disable=SC2086
    systemctl --root=/ preset $UNITS || true
    systemd_runs || return 0
    if [ -d /proc/driver/nvidia ] && is_enabled gpunode-devices.service; then
        briefly gpunodectl devices
    fi
    # shellcheck disable=SC2086
    if systemctl show --property=LoadState $UNITS | grep -q not-found; then
        systemctl daemon-reload || true
    fi
    start_services
}

after_upgrade() {
    systemd_runs || return 0
    systemctl daemon-reload || true
    start_services
}

stop_services() {
    systemd_runs || return 0
    # shellcheck disable=SC2086
    systemctl stop $UNITS || true
}

disable_services() {
    for unit in $UNITS; do
        rm -f "/etc/systemd/system/multi-user.target.wants/$unit"
    done
}
