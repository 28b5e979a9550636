//! A PBS host with two vnodes. The stand-ins keep each one's attributes in /sim/N.state and
//! /sim/N.comment.

use gpunode_core::report::Verdict;

use crate::{load::wait_until, rig::Rig};

const PBSNODES: &str = r#"echo "$*" >>calls
show() { printf '%s\n     state = %s\n     comment = %s\n\n' "$@"; }
shared() { if cmp -s "0.$1" "1.$1"; then cat "0.$1"; else echo '<various>'; fi; }
case $1 in
gn1) show gn1 "$(shared state)" "$(shared comment)" ;;
-H) for n in 0 1; do show "gn1[$n]" "$(cat $n.state)" "$(cat $n.comment)"; done ;;
-o) for n in 0 1; do printf %.79s "$3" >$n.comment; printf offline >$n.state; done ;;
-r) for n in 0 1; do printf %s "$3" >$n.comment; printf free >$n.state; done ;;
esac"#;

const QMGR: &str = r#"case $2 in
'set node gn1[1] state += offline') printf offline >1.state ;;
'set node gn1[1] state -= offline') printf free >1.state ;;
'set node gn1[1] comment = "'*'"') text=${2#*\"}; printf %s "${text%\"}" >1.comment ;;
'unset node gn1[1] comment') : >1.comment ;;
*) exit 2 ;;
esac"#;

/// The second vnode is free.
fn host(first_state: &str, first_comment: &str) -> Rig {
    let rig = Rig::new(1);
    for (file, text) in [
        ("0.state", first_state),
        ("0.comment", first_comment),
        ("1.state", "free"),
        ("1.comment", ""),
    ] {
        rig.node.write(&format!("/sim/{file}"), text).unwrap();
    }
    rig.install("qmgr", QMGR);
    let folder = rig.install("pbsnodes", PBSNODES);
    rig.configure(&format!(
        "[scheduler]\nkind = 'pbs'\nnode-name = 'gn1'\ninterval = '200ms'\nbin-dir = {folder:?}"
    ));
    rig
}

#[track_caller]
fn wait_for_states(rig: &Rig, wanted: [&str; 2]) {
    let states = || [0, 1].map(|vnode| rig.text_of(&format!("/sim/{vnode}.state")));
    wait_until("the vnodes' states", || states() == wanted);
}

#[test]
fn vnodes_that_differ_are_all_drained_and_a_long_reason_is_written_once() {
    let rig = host("job-busy", "");
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", &"fan & é ".repeat(20)])
        .exits(0);
    wait_for_states(&rig, ["offline"; 2]);
    let calls = || rig.text_of("/sim/calls");
    let enough = calls().lines().count() + 5;
    wait_until("more rounds", || calls().lines().count() >= enough);
    assert_eq!(calls().matches("-o -C").count(), 1, "{}", calls());

    rig.ctl(&["resume"]).exits(0);
    wait_for_states(&rig, ["free"; 2]);
}

#[test]
fn a_vnode_that_an_admin_has_taken_offline_stays_so_through_a_drain_of_the_rest() {
    let rig = host("offline", "bad dimm");
    let _daemon = rig.start();
    rig.ctl(&["drain", "--reason", "fan"]).exits(0);
    wait_for_states(&rig, ["offline"; 2]);
    assert!(rig.text_of("/sim/1.comment").starts_with("gpunode: fan"));

    rig.ctl(&["resume"]).exits(0);
    rig.wait_for_verdict(Verdict::Healthy);
    wait_for_states(&rig, ["offline", "free"]);
    wait_until("our comment to go", || {
        rig.text_of("/sim/1.comment").is_empty()
    });
    assert_eq!(rig.text_of("/sim/0.comment"), "bad dimm");
}
