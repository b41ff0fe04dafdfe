//! Each sink, in a process of its own: there is one log for each process.

use std::{fs, os::unix::net::UnixDatagram, path::Path, time::Duration};

use neutron_ovn_vpn_agent::logging::{self, FileSettings, Handle, Rotation, Settings};
use serde_json::Value;

use crate::support::{isolated, load};

const RPC: &str = "neutron_ovn_vpn_agent::rpc";

fn settings(options: &str) -> Settings {
    load(format!("[DEFAULT]\n{options}")).unwrap().logging
}

fn say(log: &Handle, text: &str) {
    tracing::info!(target: RPC, "{text}");
    log.flush();
}

fn messages(log: &str) -> Vec<&str> {
    log.lines().filter_map(|line| Some(line.split_once(" [-] ")?.1)).collect()
}

fn assert_holds(path: impl AsRef<Path>, expected: &[&str]) {
    assert_eq!(messages(&fs::read_to_string(path).unwrap()), expected);
}

#[test]
fn an_event_is_one_line_and_libraries_with_keys_are_silent() {
    let Some(printed) = isolated(&[], || {
        let _log =
            logging::init(&settings("debug=true\nlog_date_format=day\ndefault_log_levels=lapin=DEBUG"))
                .unwrap();
        let _span = tracing::info_span!(target: RPC, "pass", router = "r1").entered();
        tracing::debug!(target: RPC, peer = %"a\r\nb c=\"d", "one\ntwo\x1b[0m\u{2028}");
        tracing::error!(target: "lapin::channel", "a frame");
        tracing::error!(target: "amq_protocol_tcp", "a frame");
        tracing::error!(target: "rustls::client", "a record");
        tracing::info!(target: "other", "chatter");
    }) else {
        return;
    };
    assert_eq!(messages(&printed.stdout), [r#"one\ntwo\u{1b}[0m\u{2028} router=r1 peer="a\r\nb c=\"d""#]);
    let line = printed.stdout.lines().find(|line| line.starts_with("day.")).unwrap();
    assert!(line.contains(" DEBUG neutron_ovn_vpn_agent.rpc [-] "), "{line}");
    assert_eq!(printed.stderr, "");
}

#[test]
fn json_goes_to_stderr_when_asked() {
    let Some(printed) = isolated(&[], || {
        let _log = logging::init(&settings("use_json=true\nuse_stderr=true")).unwrap();
        tracing::warn!(target: RPC, router = "r1", "one\ntwo");
    }) else {
        return;
    };
    let event: Value = serde_json::from_str(&printed.stderr).unwrap();
    assert_eq!(
        [&event["message"], &event["levelname"], &event["extra"]["router"]],
        ["one\\ntwo", "WARNING", "r1"]
    );
    assert!(!printed.stdout.contains("two"));
}

#[test]
fn a_python_logging_file_means_stdout_and_is_mentioned_once() {
    let Some(printed) = isolated(&[], || {
        let options = "log_config_append=/etc/logging.conf\nuse_stderr=true";
        let log = logging::init(&settings(options)).unwrap();
        tracing::debug!(target: RPC, "before");
        log.reload(&settings(&format!("{options}\ndebug=true"))).unwrap();
        tracing::debug!(target: RPC, "after");
    }) else {
        return;
    };
    let mention = "log_config_append names /etc/logging.conf, which is for Python: logging to stdout";
    assert_eq!(messages(&printed.stdout), [mention, "after"]);
}

#[test]
fn the_file_follows_logrotate_and_outlasts_a_bad_reload() {
    isolated(&["/run"], || {
        let log = logging::init(&settings("log_file=/run/a.log")).unwrap();
        say(&log, "first");
        fs::rename("/run/a.log", "/run/a.old").unwrap();
        say(&log, "second");
        let error = log.reload(&settings("log_file=/run/absent/a.log")).unwrap_err();
        assert!(error.to_string().starts_with("cannot open the log file /run/absent/a.log: No such"));
        say(&log, "third");
        assert_holds("/run/a.old", &["first"]);
        assert_holds("/run/a.log", &["second", "third"]);
    });
}

#[test]
fn a_panic_waits_for_the_queued_events() {
    isolated(&["/run"], || {
        let _log = logging::init(&settings("log_file=/run/a.log")).unwrap();
        (0..200).for_each(|_| tracing::error!(target: RPC, "event"));
        std::panic::catch_unwind(|| panic!("on purpose")).unwrap_err();
        assert_holds("/run/a.log", &["event"; 200]);
    });
}

#[test]
fn the_file_rotates_by_size_and_by_time() {
    isolated(&["/run"], || {
        let rotating = |rotation| Settings {
            file: Some(FileSettings { path: "/run/a.log".into(), rotation: Some(rotation), keep: 2 }),
            ..Settings::default()
        };
        let log = logging::init(&rotating(Rotation::Size(100))).unwrap();
        ["1", "2", "3", "4"].into_iter().for_each(|text| say(&log, text));
        assert_holds("/run/a.log.2", &["2"]);
        assert_holds("/run/a.log.1", &["3"]);
        assert!(!Path::new("/run/a.log.3").exists());

        log.reload(&rotating(Rotation::Every(Duration::from_secs(1 << 30)))).unwrap();
        say(&log, "5");
        fs::File::open("/run/a.log").unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
        say(&log, "6");
        assert_holds("/run/a.log.1", &["4", "5"]);
        assert_holds("/run/a.log", &["6"]);
    });
}

#[test]
fn syslog_and_the_journal_get_events_once_they_are_there() {
    let Some(printed) = isolated(&["/dev", "/run"], || {
        let log = logging::init(&settings("use_syslog=true\nuse_journal=true\nsyslog_log_facility=local3"))
            .unwrap();
        say(&log, "early");
        say(&log, "still early");
        fs::create_dir_all("/run/systemd/journal").unwrap();
        let sockets =
            ["/dev/log", "/run/systemd/journal/socket"].map(|path| UnixDatagram::bind(path).unwrap());
        tracing::warn!(target: RPC, router = "r1\nPRIORITY=0", "down");
        let [syslog, journal] = sockets.map(|socket| {
            let mut buffer = [0; 1024];
            socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
            let length = socket.recv(&mut buffer).unwrap();
            String::from_utf8(buffer[..length].to_vec()).unwrap()
        });
        let text = r#"down router="r1\nPRIORITY=0""#;
        let tail = format!(
            " neutron-ovn-vpn-agent[{}]: WARNING neutron_ovn_vpn_agent.rpc [-] {text}",
            std::process::id()
        );
        assert!(syslog.starts_with("<156>") && syslog.ends_with(&tail), "{syslog}");
        let expected = [
            &format!("MESSAGE={text}"),
            "PRIORITY=4",
            "SYSLOG_FACILITY=19",
            "SYSLOG_IDENTIFIER=neutron-ovn-vpn-agent",
            "LOGGER_NAME=neutron_ovn_vpn_agent.rpc",
            r"VPN_ROUTER=r1\nPRIORITY=0",
        ];
        assert_eq!(Vec::from_iter(journal.lines()), expected);
    }) else {
        return;
    };
    let said: Vec<_> =
        messages(&printed.stderr).into_iter().filter_map(|text| text.split(" at ").next()).collect();
    assert_eq!(said, ["cannot log to syslog", "cannot log to the journal", "early", "still early"]);
}

#[test]
fn a_sink_that_is_not_read_blocks_nobody_and_the_loss_is_counted() {
    let Some(printed) = isolated(&[], || {
        let log = logging::init(&Settings::default()).unwrap();
        let stuck = std::io::stdout().lock();
        (0..10_000).for_each(|_| tracing::info!(target: RPC, "event"));
        drop(stuck);
        (0..12).for_each(|_| log.flush());
    }) else {
        return;
    };
    let (events, others): (Vec<_>, Vec<_>) =
        messages(&printed.stdout).into_iter().partition(|text| *text == "event");
    assert_eq!((events.len(), others), (8192, vec!["dropped 1808 events, as the log was not read in time"]));
}
