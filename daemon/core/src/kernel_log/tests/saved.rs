use proptest::{prelude::*, test_runner::RngSeed};

use super::{read, xid};
use crate::kernel_log::{is_binary, is_misread_as_utf16, unread::is_complaint};

const RULE: &str = "---------------";

/// As util-linux 2.38 writes it.
const DMESG: &str = r#"{
   "dmesg": [
      {
         "pri": 4,
         "time":    12.000000,
         "msg": "NVRM: Xid (PCI:0000:41:00): 79, lost\n"
      },{
         "pri": 12,
         "time":    13.000000,
         "msg": "NVRM: Xid (PCI:0000:41:00): 48, from user space"
      },{
         "fac": "user",
         "pri": "warn",
         "msg": "NVRM: Xid (PCI:0000:41:00): 48, from user space"
      },{
         "fac": "kern",
         "pri": "warn",
         "time":    14.500000,
         "msg": "NVRM: Xid (PCI:0000:41:00): 45, Ch 01"
      }
   ]
}
"#;

const JOURNAL: &str = "{
\t\"_HOSTNAME\" : \"n1\",
\t\"MESSAGE\" : \"NVRM: Xid (PCI:0000:41:00): 79, lost\",
\t\"_TRANSPORT\" : \"kernel\"
}
";

fn hosts(log: &str) -> Vec<String> {
    read(log).into_iter().map(|logged| logged.host).collect()
}

fn lost() -> String {
    format!("[ 12.000000] {}\n", xid(79, "lost"))
}

fn block(heading: &str, body: &str) -> String {
    format!("{RULE}\n{heading}\n{RULE}\n{body}")
}

#[test]
fn a_heading_names_the_host_of_what_follows() {
    let log = [
        block("gn1", &lost()),
        block("\x1b[34mgn[2-3,7] (3)\x1b[0m", &lost()),
        format!("{RULE}-\ngn4\n{RULE}-\n{}", lost()),
        block(
            "loghost",
            &format!("Jun  1 10:00:00 gn5 kernel: {}", lost()),
        ),
        block(
            "gn6",
            &format!("Jun  1 10:00:00 localhost kernel: {}", lost()),
        ),
    ];
    assert_eq!(
        hosts(&log.concat()),
        ["gn1", "gn[2-3,7]", "gn4", "gn5", "gn6"]
    );
}

#[test]
fn other_ruled_lines_name_no_host() {
    for heading in [
        block("Kernel messages", ""),
        "------------\ndmesg\n------------\n".into(),
        format!("{RULE}\ngn1\n"),
    ] {
        assert_eq!(hosts(&(heading + &lost())), [""]);
    }
}

#[test]
fn a_console_log_gives_its_host_and_conmans_time() {
    let log = format!(
        "<ConMan> Console [gn1] log opened at 2026-06-01 09:00:00 UTC.\n\
         2026-06-01 10:00:00 gn1 login: {0}\
         <ConMan> Console [gn2] log at 2026-06-01 11:00:00 UTC.\n\
         gn2 login: {0}",
        lost()
    );
    assert_eq!(hosts(&log), ["gn1", "gn2"]);
    assert_eq!(read(&log)[0].time, "2026-06-01 10:00:00");
}

#[test]
fn dmesg_as_json_gives_the_kernels_records_with_their_lines_and_times() {
    let found = read(DMESG).into_iter();
    let found = found.map(|logged| (logged.record.topic.code, logged.line, logged.time));
    assert_eq!(
        Vec::from_iter(found),
        [
            (Some(79), 6, "12.000000".into()),
            (Some(45), 19, "14.500000".into())
        ]
    );
}

#[test]
fn the_json_of_hosts_whose_lines_take_turns_stays_apart() {
    let log = DMESG
        .lines()
        .map(|line| format!("gn1: {line}\ngn2: {line}\n"));
    assert_eq!(hosts(&JOURNAL.replace('\n', "\n \n")), ["n1"]);
    assert_eq!(hosts(&String::from_iter(log)), ["gn1", "gn2", "gn1", "gn2"]);
    assert_eq!(
        hosts(&format!("gn1: {}", JOURNAL.replace(['\n', '\t'], ""))),
        ["n1"]
    );
}

#[test]
fn json_that_another_program_logged_is_no_entry() {
    let quoted = JOURNAL.replace('\n', &format!("\n{:26}", ""));
    assert_eq!(
        read(&format!("Jun  1 10:00:00 n1 alice: see\n{:26}{quoted}", "")),
        []
    );
}

#[test]
fn odd_text_is_not_taken_for_binary_data_or_a_complaint() {
    for text in [
        "[ 1.0] usb 1-1: ne\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0\0[ 0.0] Linux",
        "\x1b[0m\x1b[1m\x1b[2J\x1b[H\x08\x08\x08\x08\x07\t\t\t\t",
        "n1 su: \u{fffd}\u{fffd}\u{fffd}\u{fffd}\u{fffd} \u{fffd}\u{fffd}\u{fffd}\u{fffd}",
        "6月  1 10:00:00 n1 systemd[1]: 新しいセッションをユーザーのために開始しました",
        "Jun  1 10:00:00 n1 sudo: alice : COMMAND=/bin/dmesg",
        "[ 1.0] bash: page allocation failure",
        "-- Boot 5b1c --",
    ] {
        assert!(
            !is_binary(text) && !is_misread_as_utf16(text) && !is_complaint(text),
            "{text:?}"
        );
    }
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(79), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_log_that_is_cut_anywhere_costs_the_next_host_nothing(at in 0..DMESG.len(), next in 0..3usize) {
        let next = [DMESG, &JOURNAL.replace("n1", ""), &lost()][next].to_owned();
        let log = block("gn1", &DMESG[..at]) + "\n" + &block("gn2", &next);
        let of_second = hosts(&log).into_iter().filter(|host| host == "gn2").count();
        prop_assert_eq!(of_second, read(&next).len());
    }

    #[test]
    fn no_scraps_of_other_forms_hide_a_record(
        scraps in prop::collection::vec("(gn1: )?(\\{|\\},\\{|\\}|\\]|\"msg\": \"a\",?|\"MESSAGE\" : \\[|7,|-{15}|gn2|<ConMan> Console \\[|[^ ]{0,9})", 0..12),
    ) {
        let log = format!("{}\n{}", scraps.join("\n"), lost());
        prop_assert_eq!(read(&log.repeat(2)).len(), 2, "{}", log);
    }
}
