# shellcheck shell=bash
# Starts the Debian guest, for a script that is in the top folder. The guest has no network.

machine=$PWD/target/guest
limit=1500
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

build_machine() {
    mkdir -p target
    flock target/guest.lock tests/rig/guest/build-machine
}

make_disk() {
    cp --sparse=always "$machine/disk.img" "$work/disk.img"
    tar -cf "$work/payload.tar" -C "$work/payload" .
    (cd "$work" && debugfs -w -R 'write payload.tar payload.tar' disk.img &>/dev/null)
}

# The scenario writes to the second serial port.
boot() {
    local qemu=$machine/qemu libraries=usr/lib/x86_64-linux-gnu
    LD_LIBRARY_PATH=$qemu/$libraries:$qemu/${libraries#usr/} QEMU_MODULE_DIR=$qemu/$libraries/qemu \
        PATH=$qemu/usr/bin:$PATH timeout --foreground --kill-after=5 "$limit" \
        qemu-system-x86_64 -L "$qemu/usr/share/qemu" -L "$qemu/usr/share/seabios" \
        -accel tcg -m 1024 -nodefaults -display none -nic none "$@" \
        -append 'root=/dev/nvme0n1 rootwait rw console=ttyS0 quiet mitigations=off no_timer_check cryptomgr.notests printk.devkmsg=on' \
        -drive "file=$work/disk.img,format=raw,if=none,id=root,cache=unsafe" -device nvme,serial=root,drive=root \
        -serial "file:$work/console" -serial stdio </dev/null
}

# Usage: run_scenario QEMU-OPTION...; runs $work/payload/scenario in the guest after each boot.
run_scenario() {
    make_disk
    boot "$@" | tee "$work/output" || true
    if ! grep -aq '^guest: [0-9]* passed, 0 failed' "$work/output"; then
        echo "The guest's tests did not pass. The end of its console:"
        tail -n 30 "$work/console"
        return 1
    fi
}
