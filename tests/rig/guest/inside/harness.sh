# shellcheck shell=bash
# Runs tests, and gives them their vocabulary.

# In seconds. An emulated CPU on a busy host is very slow.
PATIENCE=180

# Runs one test, which fails at its first failing command.
check() {
    local start=$SECONDS status
    (
        set -eEx
        "$1"
    ) &>trace
    status=$?
    if ((status == 0)); then
        echo "ok      ${1//_/ } ($((SECONDS - start)) s)" | tee -a results
    else
        echo "FAILED  ${1//_/ }" | tee -a results
        tail -n 15 trace
        gpunodectl status
        journalctl --boot --no-pager --lines=20
    fi
}

summarise() {
    echo "guest: $(grep -c ^ok results) passed, $(grep -c ^FAILED results) failed"
    # Waits until the serial port has sent everything.
    stty --file=/dev/ttyS1 sane
}

eventually() {
    local deadline=$((SECONDS + PATIENCE))
    until "$@"; do
        ((SECONDS < deadline)) || return 1
        sleep 1
    done
}

# Unlike `!`, this ends a test.
fails() {
    ! "$@"
}

# Usage: says TEXT COMMAND..., whatever the command's exit status.
says() {
    [[ $("${@:2}" 2>&1 || true) == *"$1"* ]]
}

# Usage: report_has JQ-CONDITION
report_has() {
    [[ $(gpunodectl status --json | jq "$1" || true) == true ]]
}

property() {
    systemctl show --value --property="$2" "$1"
}

# Usage: unit_has UNIT PROPERTY VALUE
unit_has() {
    [[ $(property "$1" "$2") == "$3" ]]
}

# Usage: was_ready_before UNIT LATER-UNIT
was_ready_before() {
    local ready started
    ready=$(property "$1" ActiveEnterTimestampMonotonic)
    started=$(property "$2" InactiveExitTimestampMonotonic)
    ((0 < ready && ready <= started))
}

# Usage: configure NAME LINE...
configure() {
    printf '%s\n' "${@:2}" >"/etc/gpunode/conf.d/$1.toml"
}

# Usage: add_unit NAME COMMAND [LINE...]; a service that runs COMMAND at each boot.
add_unit() {
    printf '%s\n' '[Service]' Type=oneshot RemainAfterExit=yes "ExecStart=$2" \
        '[Install]' WantedBy=multi-user.target "${@:3}" >"/etc/systemd/system/$1.service"
    systemctl --no-reload enable "$1.service"
}

# Usage: override SERVICE LINE...; adds to its settings, from the next boot or daemon-reload on.
override() {
    mkdir -p "/etc/systemd/system/$1.service.d"
    printf '%s\n' '[Service]' "${@:2}" >>"/etc/systemd/system/$1.service.d/override.conf"
}

as_nobody() {
    setpriv --reuid=65534 --regid=65534 --clear-groups "$@"
}

both_services_run() {
    eventually unit_has gpunoded ActiveState active
    eventually unit_has gpunode-devices ActiveState active
}
