# shellcheck shell=sh disable=SC2086
# What the scriptlets of both packages do. None of it may fail an installation.
#
# `systemctl daemon-reload` cuts running containers off from GPUs whose /dev/char links are
# missing. So a first installation makes the links, and then reloads only if it must.

UNITS="gpunode-devices.service gpunoded.service"

# False while an image is being built.
systemd_runs() {
    [ -d /run/systemd/system ] && ! systemd-detect-virt --quiet --chroot
}

# Debian lets an admin forbid packages to start services.
may_start() {
    [ ! -x /usr/sbin/policy-rc.d ] || /usr/sbin/policy-rc.d --quiet "$1" start || [ $? = 104 ]
}

should_start() {
    may_start "$1" && systemctl --quiet is-enabled "$1"
}

# The daemon is ready only after its boot test. Its start goes on when the wait ends.
briefly() {
    timeout 15 "$@" || true
}

start_services() {
    systemd_runs || return 0
    if should_start gpunode-devices.service; then
        systemctl --no-block start gpunode-devices.service || true
    fi
    if should_start gpunoded.service && ! systemctl is-active gpunoded.service | grep -q ^activ; then
        briefly systemctl start gpunoded.service
    fi
}

update_catalog() {
    journalctl --update-catalog >/dev/null 2>&1 || true
}

after_first_install() {
    command -v systemctl >/dev/null || return 0
    # With --root, systemctl makes the links itself and reloads nothing.
    systemctl --root=/ preset $UNITS || true
    update_catalog
    systemd_runs || return 0
    if [ -d /proc/driver/nvidia ] && should_start gpunode-devices.service; then
        briefly gpunodectl devices
    fi
    if systemctl show --property=LoadState,NeedDaemonReload $UNITS | grep -qE '=(not-found|yes)$'; then
        systemctl daemon-reload || true
    fi
    start_services
}

notice_changed_files() {
    update_catalog
    systemd_runs || return 0
    systemctl daemon-reload || true
}

after_upgrade() {
    notice_changed_files
    if systemd_runs && may_start gpunoded.service; then
        briefly systemctl try-restart gpunoded.service
    fi
}

stop_services() {
    systemd_runs || return 0
    systemctl stop $UNITS || true
}

disable_services() {
    for unit in $UNITS; do
        rm -f "/etc/systemd/system/multi-user.target.wants/$unit"
    done
}
