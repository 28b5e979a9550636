# shellcheck shell=bash
# Installing, upgrading and removing.

reloads() {
    journalctl --sync
    journalctl --boot _PID=1 | grep -c ': Reloading[. ]*$' || true
}

installing_enables_and_starts_both_services() {
    dpkg --install gpunode.deb
    both_services_run
    unit_has gpunoded UnitFileState enabled
    unit_has gpunode-devices UnitFileState enabled
    report_has '.verdict == "drained"'
}

# A reload can cut running containers off from their GPUs.
installing_does_not_reload_systemd() {
    (($(reloads) == 0))
    systemctl daemon-reload
    (($(reloads) == 1))
}

# Usage: upgrade_keeps_everything COMMAND...
upgrade_keeps_everything() {
    local pid
    pid=$(property gpunoded MainPID)
    "$@"
    both_services_run
    fails unit_has gpunoded MainPID "$pid"
    grep 'An edit' /etc/gpunode/gpunode.toml
    report_has '.operator_drain.reason == "new fans"'
}

an_upgrade_keeps_the_drain_and_an_edited_config() {
    upgrade_keeps_everything dpkg --install --force-confdef later.deb
    grep 'later version' /etc/gpunode/gpunode.toml.dpkg-dist
}

removing_keeps_the_state_for_the_next_installation() {
    dpkg --remove gpunode
    fails pgrep --exact gpunoded
    test ! -e /usr/bin/gpunodectl
    is_node nvidia2 195:2
    upgrade_keeps_everything dpkg --install later.deb
}

purging_deletes_the_state() {
    test -e /var/lib/gpunode/state.db
    dpkg --purge gpunode
    unit_has gpunoded LoadState not-found
    test -z "$(find /etc /run/gpunode* /usr /var/lib/gpunode* -name '*gpunode*' ! -name '*.service.d' 2>/dev/null)"
}

installing_links_the_nodes_and_does_not_wait_for_a_slow_start() {
    local override=/run/systemd/system/gpunode-devices.service.d
    mkdir -p $override
    printf '[Service]\nExecStartPre=sh -c "until [ -e /run/go ]; do sleep 1; done"\n' >$override/slow.conf
    rm /dev/char/195:2
    dpkg --install later.deb
    is_node nvidia2 195:2
    unit_has gpunode-devices ActiveState activating
    touch /run/go
    both_services_run
    rm -r $override
    dpkg --purge gpunode
}

# An empty /run is what a chroot has.
installing_into_an_image_only_enables_the_services() {
    unshare --mount sh -ec 'mount -t tmpfs empty /run; dpkg --install later.deb'
    says enabled systemctl is-enabled gpunoded
    unit_has gpunoded ActiveState inactive
    dpkg --purge gpunode
}

# Debian's rpm database is empty, so it knows none of the dependencies.
the_rpm_installs_upgrades_and_erases() {
    rpm --install --nodeps gpunode.rpm
    both_services_run
    unit_has gpunoded UnitFileState enabled
    gpunodectl drain --reason 'new fans'
    echo '## An edit.' >>/etc/gpunode/gpunode.toml
    upgrade_keeps_everything rpm --reinstall --nodeps gpunode.rpm
    rpm --erase gpunode
    fails pgrep --exact gpunoded
    unit_has gpunoded LoadState not-found
    test -z "$(find /etc/systemd -name 'gpunode*.service')"
    test -e /var/lib/gpunode/state.db
    grep 'An edit' /etc/gpunode/gpunode.toml.rpmsave
}
