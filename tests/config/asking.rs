//! The real binary finds a running agent's socket although the files have gone bad since its start.

use std::{fs, path::PathBuf};

use neutron_ovn_vpn_agent::{
    config::ini::{MAX_ENTRIES, MAX_FILE_BYTES},
    observe::{self, Answer, Asked, Question},
};
use tempfile::TempDir;
use tokio::{process::Command, sync::mpsc};

const GOOD: &str = "[DEFAULT]\nstate_path = HOME/ours\n[ipsec]\nconfig_base_dir = $state_path/vpn\n";
const CONNECTION: &str = "89330acf-94d6-475e-be87-94c7ce46ec72";

/// A host with two control sockets: ours, and another agent's where `first.ini` alone would lead.
struct Host(TempDir);

struct Outcome {
    succeeded: bool,
    stdout: String,
    stderr: String,
}

impl Host {
    fn new() -> Self {
        let host = Self(tempfile::tempdir().unwrap());
        host.listen("ours/vpn");
        host.listen("other/ipsec");
        fs::create_dir(host.path("conf.d")).unwrap();
        host.write("first.ini", "[DEFAULT]\nstate_path = HOME/other\n");
        host.write("agent.ini", GOOD);
        host.write("extra.ini", "");
        host
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn expand(&self, text: &str) -> String {
        text.replace("HOME", self.0.path().to_str().unwrap())
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.path(name), self.expand(text)).unwrap();
    }

    /// Serves the product's control socket. Its answers name the folder, to show who was reached.
    fn listen(&self, folder: &'static str) {
        fs::create_dir_all(self.path(folder)).unwrap();
        let (sender, mut questions) = mpsc::unbounded_channel();
        tokio::spawn(observe::listen(&self.path(folder), sender).unwrap());
        tokio::spawn(async move {
            while let Some(Asked { question, reply }) = questions.recv().await {
                let answer = match question {
                    Question::Health => Answer::Health { problem: Some(folder.into()) },
                    Question::Status => Answer::Refused(format!("status of {folder}")),
                    _ => Answer::Text(folder.into()),
                };
                reply.send(answer).unwrap();
            }
        });
    }

    async fn run(&self, words: &[&str]) -> Outcome {
        let files =
            "--config-dir conf.d --config-file first.ini --config-file agent.ini --config-file extra.ini";
        let mut command = Command::new(env!("CARGO_BIN_EXE_neutron-ovn-vpn-agent"));
        command.current_dir(self.0.path()).env_clear().args(words).args(files.split(' '));
        let output = command.output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap().replace(self.0.path().to_str().unwrap(), "HOME");
        Outcome {
            succeeded: output.status.success(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    async fn assert_found_in_spite_of(&self, fault: &str) {
        let Outcome { succeeded, stdout, stderr } = self.run(&["logs", CONNECTION]).await;
        assert!(succeeded && stdout == "ours/vpn", "{fault}: {stdout} {stderr}");
        assert!(stderr.contains("warning: ") && stderr.contains(fault), "{fault}: {stderr}");
    }
}

#[tokio::test]
async fn good_files_give_no_warning() {
    let outcome = Host::new().run(&["logs", CONNECTION]).await;
    assert_eq!((outcome.succeeded, &*outcome.stdout, &*outcome.stderr), (true, "ours/vpn", ""));
}

#[tokio::test]
async fn every_command_that_only_asks_gets_past_a_bad_value() {
    let host = Host::new();
    host.write("extra.ini", "[vpnagent]\nresync_interval = soon\n");
    assert!(!host.run(&["check-config"]).await.succeeded);
    let alive = host.run(&["health", "--liveness"]).await;
    assert_eq!((alive.succeeded, &*alive.stdout), (true, "alive\n"));
    for command in ["logs", "reset", "peer-config"] {
        let outcome = host.run(&[command, CONNECTION]).await;
        assert_eq!((outcome.succeeded, &*outcome.stdout), (true, "ours/vpn"), "{command}");
    }
    assert!(host.run(&["health"]).await.stderr.contains("not ready: ours/vpn"));
    assert!(host.run(&["status"]).await.stderr.contains("status of ours/vpn"));
}

#[tokio::test]
async fn a_mistake_in_the_file_that_names_the_folder_hides_no_agent() {
    let host = Host::new();
    for (text, fault) in [
        (format!("{GOOD}[vpnagent]\nresync_interval = soon"), "resync_interval"),
        (format!("{GOOD}[vpnagent]\ntransit_mtu = 1"), "transit_mtu"),
        (format!("{GOOD}[DEFAULT]\nlog_dir = $nothing"), "names no option"),
        (format!("{GOOD}[DEFAULT]\ntransport_url = amqp://"), "transport_url"),
        (format!("debug = true\n{GOOD}"), "before any section"),
        (GOOD.replace("[ipsec]", "some words\n[ipsec]"), "agent.ini:3: expected"),
        (GOOD.replace("[ipsec]", "[ipsec"), "must end with"),
        (GOOD.replace("[ipsec]", "[ipsec] # ours"), "must end with"),
        (format!("{GOOD}[unclosed\nconfig_base_dir = HOME/other/ipsec"), "must end with"),
        (GOOD.replace("config_base", "  config_base"), "is indented"),
        (GOOD.replace("[ipsec]", "  debug = true\n[ipsec]"), "indented line"),
        (GOOD.replace("[ipsec]", "\u{a0}[ipsec]"), "U+00A0"),
        (format!("\0\0\0\0\n{GOOD}"), "NUL"),
        (format!("{GOOD}{}", "#\n".repeat(MAX_FILE_BYTES)), "larger than"),
        (format!("{GOOD}{}", "a=\n".repeat(MAX_ENTRIES)), "more than"),
    ] {
        host.write("agent.ini", &text);
        host.assert_found_in_spite_of(fault).await;
    }
}

#[tokio::test]
async fn another_encoding_hides_no_agent() {
    let host = Host::new();
    let marked = host.expand(&format!("\u{feff}{GOOD}")).replace('\n', "\r\n");
    let latin_1 = host.expand(&format!("{GOOD}[DEFAULT]\nlog_dir = /caf\u{e9}"));
    for (bytes, fault) in [
        (marked.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>(), "UTF-16"),
        (marked.encode_utf16().flat_map(u16::to_be_bytes).collect(), "UTF-16"),
        (latin_1.chars().map(|character| character as u8).collect(), "not UTF-8"),
    ] {
        fs::write(host.path("agent.ini"), bytes).unwrap();
        host.assert_found_in_spite_of(fault).await;
    }
}

#[tokio::test]
async fn a_missing_or_unreadable_file_or_folder_hides_no_agent() {
    let host = Host::new();
    fs::remove_file(host.path("extra.ini")).unwrap();
    host.assert_found_in_spite_of("extra.ini: No such file").await;
    // Unlike a file's mode, this also stops root.
    fs::create_dir(host.path("extra.ini")).unwrap();
    host.assert_found_in_spite_of("extra.ini: Is a directory").await;
    fs::remove_dir(host.path("conf.d")).unwrap();
    host.assert_found_in_spite_of("folder conf.d").await;
}

#[tokio::test]
async fn another_agent_is_never_reached_in_silence() {
    let host = Host::new();
    fs::remove_file(host.path("agent.ini")).unwrap();
    let outcome = host.run(&["logs", CONNECTION]).await;
    assert_eq!(outcome.stdout, "other/ipsec");
    let warning =
        "HOME/other/ipsec is a guess at the agent's folder: cannot read the configuration file agent.ini";
    assert!(outcome.stderr.contains(warning), "{}", outcome.stderr);
}

#[tokio::test]
async fn an_unusable_folder_option_does_not_fall_back_on_another_value() {
    let host = Host::new();
    for (value, fault) in [("$stat_path/vpn", "$stat_path names no option"), ("", "must not be empty")] {
        host.write("agent.ini", &format!("[ipsec]\nconfig_base_dir = {value}"));
        let Outcome { succeeded, stderr, .. } = host.run(&["health", "--liveness"]).await;
        assert!(!succeeded && stderr.contains("cannot tell where") && stderr.contains(fault), "{stderr}");
    }
}

#[tokio::test]
async fn the_error_for_an_unreachable_socket_names_the_fault_too() {
    let host = Host::new();
    host.write("agent.ini", &GOOD.replace("config_base_dir =", "config_base_dir"));
    let Outcome { succeeded, stderr, .. } = host.run(&["health", "--liveness"]).await;
    assert!(
        !succeeded && stderr.contains("cannot reach the agent at HOME/ours/ipsec/agent.sock"),
        "{stderr}"
    );
    assert!(stderr.contains("agent.ini:4: expected 'option = value'"), "{stderr}");
}
