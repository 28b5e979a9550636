# shellcheck shell=bash
# The running daemon under systemd.

NODE=(org.gpunode.Node1 /org/gpunode/Node1 org.gpunode.Node1)

a_reload_applies_the_config_and_systemctl_shows_the_verdict() {
    says 'Status: "drained: ' systemctl status gpunoded
    configure cpu-node '[node]' 'expected-gpus = 0'
    systemctl reload gpunoded
    eventually says 'Status: "healthy: ' systemctl status gpunoded
    gpunodectl status
}

a_reload_of_a_bad_config_fails_and_the_daemon_goes_on() {
    local pid
    pid=$(property gpunoded MainPID)
    configure typo '[node]' 'expected-gpu = 0'
    fails systemctl reload gpunoded
    eventually says typo.toml journalctl --unit=gpunoded
    eventually says 'the old config stays' property gpunoded StatusText
    unit_has gpunoded MainPID "$pid"
}

a_restart_with_a_bad_config_falls_back_to_the_last_good_one() {
    systemctl restart gpunoded
    eventually says 'the old config stays' property gpunoded StatusText
    as_nobody gpunodectl status
}

a_bad_config_with_no_copy_stops_the_start_without_a_restart_loop() {
    rm /var/lib/gpunode/last-good-config.toml
    fails systemctl restart gpunoded
    unit_has gpunoded ExecMainStatus 2
    unit_has gpunoded SubState failed
    rm /etc/gpunode/conf.d/typo.toml
    systemctl start gpunoded
}

an_ordinary_user_can_read_but_not_drain() {
    eventually says '"healthy"' as_nobody busctl get-property "${NODE[@]}" Verdict
    as_nobody gpunodectl status
    as_nobody /usr/lib/gpunode/gpunode-hook-nagios
    fails as_nobody gpunodectl drain --reason mine
    says 'Access denied' as_nobody busctl call "${NODE[@]}" Drain s mine
    report_has '.verdict == "healthy"'
    as_nobody busctl --json=short call "${NODE[@]}" Status | jq --exit-status '.data[0] | fromjson | .node == "guest"'
    busctl call "${NODE[@]}" Drain s 'by root'
    as_nobody grep 'by root' /var/lib/gpunode/drained
    gpunodectl resume
}

the_journal_explains_fault_drain_and_resume() {
    local subject
    gpunodectl drill 79
    gpunodectl drill --clear
    for subject in 'gpunode found a fault' 'The GPU node is drained' 'The GPU node is no longer drained'; do
        eventually says "Subject: $subject" journalctl --catalog --unit=gpunoded
    done
}

the_sandbox_lets_site_commands_and_the_textfile_work() {
    mkdir -p /home/apps /var/lib/node_exporter
    chown 100:100 /var/lib/node_exporter
    cat >/home/apps/probe <<'END'
#!/bin/sh -e
touch /var/log/written
modinfo nvidia >/dev/null
if touch /etc/written 2>/dev/null; then exit 2; fi
END
    chmod +x /home/apps/probe
    configure site '[metrics]' 'textfile = "/var/lib/node_exporter/gpunode.prom"' \
        '[monitor.site-checks.probe]' 'command = "/home/apps/probe"' 'timeout = "1m"'
    systemctl reload gpunoded
    eventually report_has 'any(.checks[]; (.name | endswith("probe")) and .outcome == "pass")'
    report_has 'any(.checks[]; .name == "kernel-log" and .outcome == "pass")'
    eventually as_nobody grep -q ^gpunode_ /var/lib/node_exporter/gpunode.prom
    rm /etc/gpunode/conf.d/site.toml
    systemctl reload gpunoded
}

# Inside the sandbox /home is a read-only mount, and /tmp a mount, whatever they are outside.
the_sandbox_hides_neither_the_mounts_nor_the_drive() {
    mkdir -p /home/shared /home/frozen
    mount -t tmpfs shared /home/shared
    mount -t tmpfs -o ro frozen /home/frozen
    configure mounts '[host]' 'mounts = ["/home/shared", "/home/frozen", "/home", "/tmp"]'
    systemctl restart gpunoded
    eventually report_has '.verdict == "drained" and .host.drives[0].critical_warning == 0
        and [.host.mounts[].state] == ["ok", "read-only", "absent", "absent"]'
    umount /home/shared /home/frozen
    rm /etc/gpunode/conf.d/mounts.toml
    systemctl reload gpunoded
    eventually report_has '.verdict == "healthy"'
}

# The stand-in compiler makes a program, runs it, and fails with what it printed.
the_sandbox_lets_a_compiler_work_as_nobody() {
    printf '%s\n' '#!/bin/sh -e' 'cp /usr/bin/id built' './built' 'exit 1' >/home/apps/mpicc
    chmod +x /home/apps/mpicc
    says 'uid=65534(nobody)' gpunodectl diag mpi --mpicc /home/apps/mpicc --mpirun /bin/true
    says 'uid=65534(nobody)' journalctl --unit=gpunoded
    test -z "$(find /tmp -name 'gpunode-*')"
}

the_daemon_opens_no_network_port() {
    says gpunoded ss --listening --unix --processes
    fails says gpunoded ss --all --tcp --udp --processes
}

the_watchdog_restarts_a_stopped_daemon() {
    local override=/run/systemd/system/gpunoded.service.d
    unit_has gpunoded WatchdogUSec 1min
    mkdir -p $override
    printf '[Service]\nWatchdogSec=10\n' >$override/impatient.conf
    systemctl daemon-reload
    systemctl restart gpunoded
    touch /run/gpunode/kept
    kill -STOP "$(property gpunoded MainPID)"
    rm -r $override
    eventually says 'Watchdog timeout' journalctl --unit=gpunoded
    systemctl daemon-reload
    eventually unit_has gpunoded NRestarts 1
    eventually gpunodectl status
    rm /run/gpunode/kept
}

the_daemon_returns_to_a_restarted_bus() {
    local pid
    pid=$(property gpunoded MainPID)
    systemctl stop dbus.socket dbus.service
    gpunodectl status
    systemctl start dbus.socket dbus.service
    eventually busctl call "${NODE[@]}" Drain s 'after the restart'
    says '"drained"' busctl get-property "${NODE[@]}" Verdict
    gpunodectl resume
    unit_has gpunoded MainPID "$pid"
}
