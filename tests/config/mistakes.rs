//! Files as people save them: the clean file's result, or a message that names the cause.

use neutron_ovn_vpn_agent::config::ini::{self, Fault};
use proptest::{prelude::*, test_runner::RngSeed};

use crate::support::load;

const CLEAN: &str = "[DEFAULT]\nhost = gw1\ndebug = true\n\n[ipsec]\nconfig_base_dir = /srv/caf\u{e9}\n";

#[test]
fn harmless_differences_give_the_same_result() {
    for bytes in [
        CLEAN.replace('\n', "\r\n").into_bytes(),
        CLEAN.replace('\n', "\r").into_bytes(),
        CLEAN.replace('\n', " \t\n").into_bytes(),
        CLEAN.replace(' ', "\u{a0}").into_bytes(),
        CLEAN.replace('[', "\u{feff}[").into_bytes(),
        CLEAN.replace("ipsec", "IPsec").replace("true", "TRUE").into_bytes(),
        [b"# Latin-1: caf\xe9\n", CLEAN.as_bytes()].concat(),
    ] {
        assert_eq!(load(&bytes).unwrap(), load(CLEAN).unwrap(), "{}", bytes.escape_ascii());
    }
}

#[test]
fn an_unreadable_file_is_refused_with_the_cause() {
    let utf16 = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
    for (bytes, expected) in [
        (utf16(&format!("\u{feff}{CLEAN}")), "a.ini:1: the file is encoded as UTF-16"),
        (utf16(CLEAN), "a.ini:1: the file is encoded as UTF-16"),
        (
            CLEAN.chars().map(|c| c as u8).collect(),
            "a.ini:6: [ipsec] config_base_dir: the value is not UTF-8",
        ),
        (
            CLEAN.replace("[ipsec", "\u{a0}[ipsec").into(),
            "a.ini:5: the line starts with the invisible character U+00A0",
        ),
        (CLEAN.replace("host", "  host").into(), "a.ini:2: the line is indented"),
        (CLEAN.replace("debug", "  debug").into(), "the indented line below it is part of the value"),
        (CLEAN.replace("true", "true # for now").into(), "a comment after a value"),
        (CLEAN.replace("gw1", "\u{201c}gw1\u{201d}").into(), "typographic quotes"),
        (CLEAN.replace("gw1", "gw1\u{200b}").into(), "U+200B"),
    ] {
        let error = load(bytes).unwrap_err();
        assert!(error.contains(expected), "{expected}: {error}");
    }
}

#[test]
fn what_oslo_config_ignores_in_silence_gets_a_warning() {
    for (text, expected) in [
        (
            "[default]\ndebug = true",
            "a.ini:2: [default] debug is ignored (letter case counts); did you mean [DEFAULT] debug?",
        ),
        ("[DEFAULT]\nDebug = true", "letter case counts"),
        ("[DEFAULT]\nlog-file = a", "did you mean [DEFAULT] log_file?"),
        ("[DEFAULT]\nd\u{e9}bug = true", "an accent"),
        ("[DEFAULT]\nde\u{200b}bug = true", "invisible character"),
        ("[ ipsec ]\nconfig_base_dir = /a", "did you mean [ipsec] config_base_dir?"),
        ("[DEFAULT]\novn_sb_connection = tcp:a:1", "did you mean [ovn] ovn_sb_connection?"),
        ("[oslo_messaging_rabbit]\nrabbit_quorum_queues = true", "rabbit_quorum_queue?"),
        ("[ovs]\nintegration_bridge = br-int # usual", "a comment after a value"),
        ("[DEFAULT]\nhost = a\nhost = b", "a.ini:2: [DEFAULT] host is ignored, as line 3 sets it again"),
    ] {
        let warnings = load(text).unwrap().warnings;
        assert!(matches!(&warnings[..], [one] if one.contains(expected)), "{text}: {warnings:?}");
    }
}

#[test]
fn the_servers_options_get_no_warning() {
    let text = "[DEFAULT]\nbind_host=::\nuse_ssl=false\ntransport_url=rabbit://u:p@a,\n  u:p@b/\n[ovn]\n\
                ovn_nb_connection=tcp:a:1\n[nova]\nhost=a\n[oslo_messaging_notifications]\ntransport_url=rabbit://\ndriver=noop\n\
                [libreswan]\nshutdown_check_retries=2";
    assert_eq!(load(text).unwrap().warnings, [""; 0]);
}

#[test]
fn several_lines_of_workarounds_get_no_warning() {
    for between in ["\nworkarounds = ", "\n    "] {
        let lines = ["198.18.0.1 strict_proposals=true", "198.18.0.2 per_cpu_sas=true"].join(between);
        assert_eq!(load(format!("[vpnagent]\nworkarounds = {lines}")).unwrap().warnings, [""; 0], "{lines}");
    }
}

#[test]
fn input_past_a_limit_is_refused() {
    for (text, fault) in [
        ("\n".repeat(ini::MAX_FILE_BYTES + 1), Fault::FileTooLarge),
        (format!("[a]\nb={}", "c".repeat(ini::MAX_VALUE_BYTES)), Fault::ValueTooLong),
        (format!("[a]\nb={}", "\n c".repeat(ini::MAX_VALUE_BYTES)), Fault::ValueTooLong),
        (format!("[{}]", "a".repeat(ini::MAX_SECTION_BYTES + 1)), Fault::SectionTooLong),
        (format!("[a]{}", "\nb=".repeat(ini::MAX_ENTRIES + 1)), Fault::TooManyEntries),
    ] {
        assert_eq!(ini::parse(text.as_bytes()).err().map(|error| error.fault), Some(fault));
    }
    let chain = |length: usize, copies: usize, last: &str| {
        let links: String =
            (0..length).map(|n| format!("v{n}={}\n", format!("$v{}", n + 1).repeat(copies))).collect();
        load(format!("[DEFAULT]\nlog_file=$v0\n{links}v{length}={last}"))
    };
    assert!(chain(40, 1, "x").unwrap_err().contains("nested more than"));
    assert!(chain(12, 10, "x").unwrap_err().contains("expands to more than"));
    assert_eq!(chain(12, 100, "").unwrap().logging.file, None);
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn any_value_survives_quotes_and_doubled_dollars(value in "[ -\\[\\]-~\u{e9}]{1,40}", end in "\n|\r\n|\r") {
        let text = format!("[DEFAULT]{end}control_exchange = \"{}\"{end}", value.replace('$', "$$"));
        prop_assert_eq!(load(text).unwrap().rpc.exchange, value);
    }
}
