use proptest::{prelude::*, test_runner::RngSeed};

use super::{read, xid};
use crate::kernel_log::{Response, Settings};

const VERBOSE: &str = "Mon 2026-06-01 10:00:00.000000 UTC [s=1;i=2;b=3]";

/// The ways in which tools write a message, line ends in it included.
pub(super) fn renderings(message: &str) -> Vec<String> {
    let escaped = message.replace('\\', "\\x5c").replace('\n', "\\x0a");
    let each_line = |prefix| {
        message
            .split('\n')
            .map(|line| format!("{prefix}{line}\n"))
            .collect()
    };
    let indented = |prefix: &str| {
        let indent = format!("\n{}", " ".repeat(prefix.len()));
        format!("{prefix}{}", message.replace('\n', &indent))
    };
    let fields = "_TRANSPORT=kernel\nSYSLOG_FACILITY=0";
    let exported = match message.contains('\n') {
        true => format!("MESSAGE\nj\0\0\0\0\0\0\0{message}"),
        false => format!("MESSAGE={message}"),
    };
    vec![
        format!("__CURSOR=s=1;i=2\n{exported}\n{fields}\n"),
        format!(
            "{VERBOSE}\n{}\n    _TRANSPORT=kernel",
            indented("    MESSAGE=")
        ),
        serde_json::json!({"MESSAGE": message, "_TRANSPORT": "kernel"}).to_string(),
        serde_json::json!({"MESSAGE": message.as_bytes(), "SYSLOG_FACILITY": "0"}).to_string(),
        format!("<4>1 2026-06-01T10:00:00Z n1 kernel - - - [   12.000000] {escaped}"),
        format!("<4>1 2026-06-01T10:00:00Z n1 kernel - - [meta sequenceId=\"7\"] {escaped}"),
        format!(
            "{:#}",
            serde_json::json!({"MESSAGE": message, "_TRANSPORT": "kernel"})
        ),
        format!("{:#}", serde_json::json!({"MESSAGE": message.as_bytes()})),
        format!(
            "{:#}",
            serde_json::json!({"dmesg": [{"pri": 4, "time": 12.5, "msg": message}]})
        ),
        each_line("2026-06-01 10:00:00 [   12.000000] "),
        each_line("n1: "),
        each_line("12:"),
        each_line("n1: kern.log:"),
        format!("4,7,12000000,-,caller=T9;{escaped}"),
        format!(
            "Jun  1 10:00:00 n1 kernel: [   12.000000] {}",
            message.replace('\n', "#012")
        ),
        indented("[   12.000000] "),
        indented("Jun 01 10:00:00 n1 kernel: "),
        indented("kern  :err   : [Mon Jun  1 10:00:00 2026] "),
        indented("2026-06-01T10:00:00,000000+02:00 "),
        each_line(""),
        each_line("<4>[   12.000000] "),
        each_line("[   12.000000] n1 kernel: "),
        each_line("n1: [   12.000000] "),
        each_line("kern.log:81:juin 01 10:00:00 n1 kernel: "),
        each_line("    \x1b[32m[   12.000000] \x1b[0m"),
    ]
}

fn responses(log: &str) -> Vec<(Option<u32>, Response)> {
    let topics = read(log).into_iter().map(|logged| logged.record.topic);
    topics
        .map(|topic| (topic.code, topic.rate(&Settings::default()).response))
        .collect()
}

#[test]
fn what_user_space_wrote_is_no_record() {
    for prefix in [
        "14,7,12000000,-;",
        "sshd[7]: ",
        "2026-06-01 10:00:00 n1 alice: [   12.000000] ",
        "Jun  1 10:00:00 n1 login: [   12.000000] ",
        "<14>1 2026-06-01T10:00:00Z n1 kernel - - - ",
        "<4>1 2026-06-01T10:00:00Z n1 alice 7 - - ",
        "__CURSOR=s=1;i=2\n_TRANSPORT=syslog\nMESSAGE=",
        "__CURSOR=s=1;i=2\n_TRANSPORT=kernel\nSYSLOG_FACILITY=1\nMESSAGE=",
        &format!("{VERBOSE}\n    _TRANSPORT=stdout\n    MESSAGE="),
        &format!("{VERBOSE}\n    MESSAGE=a\n            MESSAGE="),
        "<14>[   12.000000] ",
        "user  :info  : [   12.000000] ",
        "Jun  1 10:00:00 n1 alice: ",
        "Jun  1 10:00:00 n1 kernel[77]: ",
        "Jun  1 10:00:00 n1 sshd[7]: n1 kernel: ",
        "[   12.000000] a.out[7]: segfault at 0 in lib\n               [   13.000000] ",
    ] {
        assert_eq!(
            responses(&format!("{prefix}{}", xid(79, "lost"))),
            [],
            "{prefix}"
        );
    }
}

#[test]
fn a_sentence_of_several_lines_is_one_record() {
    let message = "NVRM: The NVIDIA GPU 0000:41:00.0\nNVRM: (PCI ID: 10de:2330) installed in this system has\nNVRM: fallen off the bus and is not responding to commands.";
    for log in renderings(message) {
        assert_eq!(responses(&log), [(None, Response::Reboot)], "{log}");
    }
}

#[test]
fn a_journal_entry_gives_its_host_and_time_unless_it_is_not_the_kernels() {
    let entry = |transport| {
        let fields = serde_json::json!({
            "MESSAGE": xid(79, "lost"),
            "_HOSTNAME": "n1",
            "__REALTIME_TIMESTAMP": "86400000000",
            "_TRANSPORT": transport,
        });
        read(&fields.to_string())
    };
    let logged = &entry("kernel")[0];
    assert_eq!(
        (&*logged.host, &*logged.time),
        ("n1", "1970-01-02T00:00:00Z")
    );
    assert_eq!(entry("syslog"), []);
    assert_eq!(read(&format!("    MESSAGE={}", xid(79, "lost"))).len(), 1);
}

#[test]
fn an_uncorrected_bus_error_that_firmware_reported_calls_for_a_test() {
    let lines = [
        "aer_status: 0x00004000, aer_mask: 0x00000000",
        "aer_layer=Transaction Layer, aer_agent=Requester ID",
        "aer_uncor_severity: 0x00062011",
    ];
    let log = lines.map(|line| format!("[ 9.000000] nvidia 0000:41:00.0: AER: {line}\n"));
    assert_eq!(responses(&log.concat()), [(None, Response::Test)]);
}

#[test]
fn repeats_that_syslog_folded_are_counted() {
    let log = format!(
        "Jun  1 10:00:00 n1 kernel: message repeated 9 times: [ {}]",
        xid(45, "Ch 01")
    );
    assert_eq!(read(&log)[0].count, 9);
}

fn hostile_name() -> impl Strategy<Value = String> {
    let pieces = vec![
        "\n",
        "\\x0a",
        "#012",
        ", ",
        " ",
        "Fatal",
        "Nonfatal",
        "D-RST: Yes",
        "RST: Yes",
        "): 79,",
        "NVRM: ",
        "Xid (",
        "kernel: ",
        "<14>",
        "[",
        "]",
        " to 0x2 ",
        "a",
        "name=",
        "\n{\"",
        "\n{\n",
        "\n}\n",
        "\"msg\":\"\"",
        "\nMESSAGE=",
        "\n_TRANSPORT=",
        "\n__CURSOR=s=",
    ];
    prop::collection::vec(prop::sample::select(pieces), 1..6)
        .prop_map(|pieces| pieces.concat().chars().take(15).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(79), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn no_process_name_forges_or_hides_a_record(name in hostile_name()) {
        for (code, body, response) in [
            (31, "Ch 00000008, intr 00000000", Response::Log),
            (94, "Contained: SM (0x1). RST: No, D-RST: No", Response::Warn),
            (94, "Contained: SM (0x1). RST: No, D-RST: Yes", Response::Reset),
            (145, "RLW_RX Nonfatal XC0 i0 Link 02 (0x1)", Response::Log),
            (145, "RLW_RX Fatal XC0 i0 Link 02 (0x1)", Response::Reset),
            (154, "GPU recovery action changed from 0x2 (Node Reboot Required) to 0x0 (None)", Response::Log),
        ] {
            let first = renderings(&xid(code, &format!("pid=7, name={name}, {body}")));
            for (first, second) in first.iter().zip(renderings(&xid(79, "lost"))) {
                let log = format!("{first}\n{second}");
                let expected = [(Some(code), response), (Some(79), Response::Reboot)];
                prop_assert_eq!(responses(&log), expected, "{}", log);
            }
        }
    }

    #[test]
    fn a_damaged_line_never_costs_the_next_record(noise in any::<String>(), at in 0..90usize) {
        for log in renderings(&xid(94, "pid=7, name=a, Contained: SM (0x1). RST: No, D-RST: No")) {
            let (head, tail) = log.split_at(at.min(log.len()));
            let log = format!("{head}{noise}{tail}\n{head}\n[ 99.000000] {}", xid(79, "lost"));
            prop_assert_eq!(responses(&log).pop(), Some((Some(79), Response::Reboot)));
        }
    }
}
