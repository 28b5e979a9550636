//! Records that are known by their text, span several messages, or weigh by their company.

use super::{formats::renderings, read, read_with, xid};
use crate::{
    finding::Blame,
    kernel_log::{
        Digest, Kind,
        Response::{self, Drain, Log, Reboot, Reset, Test, Warn},
        Settings, explain,
    },
};

const NON_FATAL: &str = "RLW_SRC_TRACK Nonfatal XC0 i0 Link 04 (0x0407a0c6 0x00000008)";
const DATA: &str = "Data {0x000001c0, 0x0031a7e2, 0x00000500}";

/// The kind, slot and response of each record.
fn rows_with(log: &str, settings: &Settings) -> Vec<(String, Response)> {
    let mut digest = Digest::default();
    let row = |logged| {
        let response = digest.add(&logged, settings).response;
        let slot = logged.record.pci.map(|pci| format!(" {}", pci.slot()));
        let name = logged.record.topic.fault_name() + &slot.unwrap_or_default();
        (name, response)
    };
    read_with(log, settings).into_iter().map(row).collect()
}

fn rows(log: &str) -> Vec<(String, Response)> {
    rows_with(log, &Settings::default())
}

fn gravest(messages: &[String]) -> Option<Response> {
    rows(&messages.join("\n"))
        .into_iter()
        .map(|row| row.1)
        .max()
}

fn firmware(number: &str, severity: &str, port_type: &str, vendor: &str) -> Vec<String> {
    let fields = [
        "Hardware error from APEI Generic Hardware Error Source: 5",
        &format!("event severity: {severity}"),
        &format!(" Error 0, type: {severity}"),
        "  section_type: PCIe error",
        &format!("  port_type: {port_type}"),
        "  device_id: 0000:4c:00.0",
        &format!("  vendor_id: {vendor}, device_id: 0x2330"),
        "  class_code: 030200",
    ];
    Vec::from(fields.map(|field| format!("{number}[Hardware Error]: {field}")))
}

fn sxid(code: u32, text: &str) -> String {
    format!("nvidia-nvswitch2: SXid (PCI:0000:07:00.0): {code}, {text}")
}

#[test]
fn failures_without_an_xid_are_found_in_every_form_of_log() {
    for (message, name, response) in [
        (
            "NVRM: nvGpuOpsReportFatalError: uvm encountered global fatal error 0x60, requiring os reboot to recover.",
            "uvm-fatal",
            Reboot,
        ),
        (
            "NVRM: GPU3 nvCheckOkFailedNoLog: Check failed: stale [NV_ERR_FABRIC_STATE_OUT_OF_SYNC] (0x00000087) returned from status @ mem_multicast_fabric.c:3011",
            "fabric-out-of-sync",
            Warn,
        ),
        (
            "NVRM: This PCI I/O region assigned to your NVIDIA device is invalid:\nNVRM: BAR1 is 0M @ 0x0 (PCI:0000:5d:00.0)",
            "bad-region 0000:5d:00",
            Reboot,
        ),
        (
            "NVRM: GPU at 0000:5d:00.0 has fallen off the bus.",
            "off-bus 0000:5d:00",
            Reboot,
        ),
        (
            "NVRM: GPU 0000:5d:00.0: RmInitAdapter failed! (0x22:0x56:762)",
            "init-failed 0000:5d:00",
            Reset,
        ),
    ] {
        for log in renderings(message) {
            assert_eq!(rows(&log), [(name.to_owned(), response)], "{log}");
        }
    }
}

#[test]
fn what_only_looks_like_them_does_nothing() {
    for message in [
        "NVRM: nvCheckOkFailedNoLog: Check failed: Out of memory [NV_ERR_NO_MEMORY] (0x00000051)",
        "NVRM: The NVIDIA GPU 0000:5d:00.0 (PCI ID: 10de:2330)\nNVRM: is not supported by this driver.",
        "NVRM: uvm encou[4711]: segfault at 0 error 6 in NVRM: uvm encountered global fatal error[1139,4]",
        "python3[7]: NVRM: uvm encountered global fatal error 0x60",
        "NVRM: API mismatch: the client has the version uvm encountered global fatal error, but",
    ] {
        assert!(gravest(&[message.to_owned()]) <= Some(Log), "{message}");
    }
}

#[test]
fn a_storm_calls_for_a_test_and_a_stray_record_does_not() {
    let discovery =
        "NVRM: knvlinkDiscoverPostRxDetLinks_GH100: Getting peer1's postRxDetLinkMask failed!";
    for (message, strays, storm) in [
        (xid(145, NON_FATAL), 18, 25),
        (sxid(20009, "Non-fatal, Link 9 RX short error rate"), 18, 25),
        (discovery.to_owned(), 2, 6),
    ] {
        assert_eq!(gravest(&vec![message.clone(); strays]), Some(Log));
        assert_eq!(gravest(&vec![message; storm]), Some(Test));
    }
    let mixed = Vec::from_iter((0..50).map(|index| xid(144 + index % 7, NON_FATAL)));
    assert_eq!(gravest(&mixed), Some(Test));
    assert_eq!(
        gravest(&vec![xid(45, "pid=7, name=python3, Ch 00000001"); 500]),
        Some(Log)
    );
    let slow = (0..100).map(|index| format!("[{}.000000] {}", 100 * index, xid(145, NON_FATAL)));
    assert_eq!(gravest(&Vec::from_iter(slow)), Some(Log));
}

#[test]
fn a_cleanup_weighs_what_the_cause_that_it_names_would() {
    let cleanup = |cause| {
        xid(
            45,
            &format!("pid=7, name=python3, Ch 00000001 caused by previous Xid {cause}"),
        )
    };
    for (cause, name, response) in [
        (149, "xid149", Test),
        (79, "xid79", Reboot),
        (31, "xid31", Log),
    ] {
        assert_eq!(
            rows(&cleanup(cause)),
            [(format!("{name} 0000:41:00"), response)]
        );
        let topic = read(&cleanup(cause))[0].record.topic;
        assert_eq!(
            (topic.code, topic.rate(&Settings::default()).blame),
            (Some(45), Blame::Info)
        );
    }
    assert_eq!(gravest(&[xid(145, NON_FATAL), cleanup(145)]), Some(Log));
}

#[test]
fn a_firmware_record_is_one_bus_error_of_its_device() {
    const END_POINT: &str = "0, PCIe end point";
    let gpu = |response| vec![("aer 0000:4c:00".to_owned(), response)];
    for (messages, expected) in [
        (firmware("{2}", "fatal", END_POINT, "0x10de"), gpu(Reboot)),
        (firmware("", "fatal", END_POINT, "0x10de"), gpu(Reboot)),
        (
            firmware("{2}", "recoverable", END_POINT, "0x10de"),
            gpu(Test),
        ),
        (firmware("{2}", "corrected", END_POINT, "0x10de"), gpu(Log)),
        (firmware("{2}", "fatal", END_POINT, "0x15b3"), Vec::new()),
    ] {
        let forms = Vec::from_iter(messages.iter().map(|message| renderings(message)));
        for form in 0..forms[0].len() {
            let log = String::from_iter(forms.iter().map(|all| format!("{}\n", all[form])));
            assert_eq!(rows(&log), expected, "{log}");
        }
    }
    let of_port = firmware("{1}", "fatal", "4, root port", "0x8086").join("\n");
    assert!(read(&of_port)[0].record.on_port);
}

#[test]
fn firmware_records_of_two_hosts_stay_apart() {
    let [bad, harmless] = ["fatal", "corrected"]
        .map(|severity| firmware("{1}", severity, "0, PCIe end point", "0x10de"));
    let lines = bad.iter().zip(&harmless);
    let log = String::from_iter(
        lines.map(|(one, other)| format!("n1: [1.0] {one}\nn2: [1.0] {other}\n")),
    );
    assert_eq!(
        Vec::from_iter(rows(&log).into_iter().map(|row| row.1)),
        [Reboot, Log]
    );
}

#[test]
fn a_switchs_group_of_lines_is_one_record_even_without_its_first() {
    let group = [
        "Non-fatal, Link 9 egress PRIV error",
        "Severity 0 Engine instance 9",
        DATA,
        DATA,
    ];
    for lost in 0..4 {
        let log = Vec::from_iter(group[lost..].iter().map(|text| sxid(12028, text))).join("\n");
        assert_eq!(rows(&log), [("sxid12028 0000:07:00".to_owned(), Test)]);
    }
    assert_eq!(
        gravest(&[
            sxid(20001, "Severity 1 Engine instance 9"),
            sxid(20001, DATA)
        ]),
        Some(Reboot)
    );
    assert_eq!(
        gravest(&[sxid(20001, "Non-fatal, Link 9"), sxid(20001, DATA)]),
        Some(Log)
    );
}

#[test]
fn a_switchs_data_line_belongs_to_no_error_of_long_ago() {
    let head = sxid(12028, "Non-fatal, Link 9");
    for (seconds, records) in [(10, 1), (9000, 2)] {
        let log = format!(
            "[10.000000] {head}\n[{seconds}.000100] {}",
            sxid(12028, DATA)
        );
        assert_eq!(read(&log).len(), records);
    }
}

#[test]
fn the_codes_that_the_driver_calls_grave_drain() {
    let settings = Settings::default();
    let xids = [167, 169, 173, 175].map(|code| (Kind::Xid, code, Reset));
    let sxids = [10006, 10007, 26006, 26007, 26008].map(|code| (Kind::Sxid, code, Reboot));
    for (kind, code, response) in xids.into_iter().chain(sxids) {
        assert_eq!(
            explain(kind, Some(code), &settings)[0].1.response,
            response,
            "{code}"
        );
    }
    for code in [109, 156] {
        let rating = explain(Kind::Xid, Some(code), &settings)[0].1;
        assert_eq!(rating.response, Test);
        assert!(rating.action().starts_with("reset the GPU when it is idle"));
    }
}

#[test]
fn the_messages_of_adapters_and_the_host_are_known_and_none_drains() {
    let adapter = |text| format!("mlx5_core 0000:a1:00.0: {text}");
    let of_adapters = [
        (
            "wait_func:1155:(pid 7): ACCESS_REG(0x805) timeout. Will cause a leak of a command resource",
            Some("adapter-failed"),
        ),
        (
            "mlx5_pcie_event:301:(pid 7): Detected insufficient power on the PCIe slot (27W).",
            Some("adapter-power"),
        ),
        (
            "temp_warn:170:(pid 0): High temperature on sensors with bit set 0 1",
            Some("adapter-hot"),
        ),
        (
            "port_module:253:(pid 0): Port module event[error]: module 0, Cable error, High Temperature",
            Some("cable-error"),
        ),
        (
            "PCIe Bus Error: severity=Uncorrectable (Fatal), type=Transaction Layer",
            Some("adapter-bus-error"),
        ),
        (
            "PCIe Bus Error: severity=Corrected, type=Physical Layer",
            None,
        ),
        (
            "mlx5_cmd_out_err:838:(pid 7): ACCESS_REG(0x805) op_mod(0x1) failed, status bad operation(0x2)",
            None,
        ),
    ];
    let of_the_host = [
        (
            "mce: Uncorrected hardware memory error in user-access at 3ffc9a000",
            Some("mce-uncorrected"),
        ),
        (
            "mce: [Hardware Error]: CPU 3: Machine Check Exception: 5 Bank 1: bd80000000100134",
            Some("mce-uncorrected"),
        ),
        (
            "[Hardware Error]: Uncorrected, software restartable error.",
            Some("mce-uncorrected"),
        ),
        (
            "Memory failure: 0x3ffc9a: recovery action for dirty LRU page: Recovered",
            Some("mce-uncorrected"),
        ),
        (
            "mce: [Hardware Error]: Machine check events logged",
            Some("mce"),
        ),
        ("mce: CPU0: Thermal monitoring enabled (TM1)", None),
        (
            "nvme nvme1: controller is down; will reset: CSTS=0xffffffff, PCI_STATUS=0x10",
            Some("nvme-failed"),
        ),
        ("nvme nvme1: 32/0/0 default/read/poll queues", None),
    ];
    let messages = (of_adapters
        .into_iter()
        .map(|(text, name)| (adapter(text), name)))
    .chain(of_the_host.map(|(text, name)| (text.to_owned(), name)));
    for (message, name) in messages {
        let found = super::read(&format!("[1.0] {message}"));
        let topic = found.first().map(|logged| logged.record.topic);
        assert_eq!(
            topic.map(|topic| topic.fault_name()).as_deref(),
            name,
            "{message}"
        );
        assert!(topic.is_none_or(|topic| !topic.rate(&Settings::default()).response.drains()));
    }
}

#[test]
fn a_site_adds_its_own_messages_and_changes_the_response_to_ours() {
    let settings: Settings = toml::from_str(
        "messages.gpu = { text = 'mlx5_core {pci}: *health compromised', response = 'drain' }
         messages.uvm-fatal.response = 'warn'",
    )
    .unwrap();
    assert_eq!(settings.validate(), Ok(()));
    let log = "[1.0] mlx5_core 0000:a1:00.0: poll_health:824: device's health compromised - reached miss count
        [2.0] mlx5_core 0000:a1:00.0: Port module event: module 0, Cable plugged
        [3.0] NVRM: uvm encountered global fatal error 0x60";
    assert_eq!(
        rows_with(log, &settings),
        [
            ("log-gpu 0000:a1:00".to_owned(), Drain),
            ("uvm-fatal".to_owned(), Warn)
        ]
    );
    assert!(settings.makes_drain("log-gpu") && !Settings::default().makes_drain("log-gpu"));
}

#[test]
fn a_sites_message_that_cannot_work_is_refused_with_its_cause() {
    for (table, cause) in [
        ("a = { response = 'warn' }", "messages.a.text: give"),
        (
            "a = { text = 'EDAC*UE', response = 'warn' }",
            "more than 15 characters",
        ),
        (
            "a = { text = 'a link from {pci} to {pci} broke', response = 'warn' }",
            "only once",
        ),
        (
            "a = { text = 'the device’s health is bad', response = 'warn' }",
            "'’' would never fit",
        ),
        (
            "xid = { text = 'something long enough', response = 'warn' }",
            "another name",
        ),
        (
            "off-bus = { text = 'something long enough', response = 'warn' }",
            "give only a response",
        ),
        (
            "'a b' = { text = 'something long enough', response = 'warn' }",
            "letters, digits",
        ),
    ] {
        let read = toml::from_str::<Settings>(&format!("[messages]\n{table}"));
        let error = read
            .map_err(|error| error.to_string())
            .and_then(|settings| settings.validate());
        assert!(error.clone().unwrap_err().contains(cause), "{error:?}");
    }
}

#[test]
fn a_machine_check_that_firmware_reports_is_known_by_its_section() {
    let event = |severity: &str, section: &str| {
        let mut lines = firmware("{1}", severity, "", "");
        lines.truncate(4);
        lines.join("\n").replace("PCIe error", section)
    };
    for (severity, section, name, response) in [
        ("corrected", "memory error", "mce", Log),
        ("recoverable", "memory error", "mce-uncorrected", Warn),
        ("fatal", "IA32/X64 processor error", "mce-uncorrected", Warn),
    ] {
        let found = rows(&event(severity, section));
        assert_eq!(found, [(name.to_owned(), response)]);
    }
    assert_eq!(rows(&event("fatal", "PCIe error")), []);

    let own = "messages.dimm = { text = '{*section_type: memory error', response = 'drain' }";
    let found = rows_with(
        &event("fatal", "memory error"),
        &toml::from_str(own).unwrap(),
    );
    assert_eq!(found, [("log-dimm".to_owned(), Drain)]);
}
