//! TLS to the broker, whose certificate names `localhost` and no address.

use std::fs;

use neutron_ovn_vpn_agent::rpc::{Login, Settings, Tls, TlsVersion};
use serde_json::json;

use crate::{
    agent::{Agent, NO_SERVER, settings},
    oslo::Oslo,
    rabbit::{self, Node},
};

fn secured(node: &Node, url: &str, host: &str, tls: Tls) -> Settings {
    let url = url.replace(&format!("127.0.0.1:{}", node.port), &format!("{host}:{}", node.tls_port));
    Settings { tls: Some(tls), ..settings(&url) }
}

#[tokio::test]
async fn the_broker_is_checked_as_oslo_messaging_checks_it() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let trusting = |file| Tls { ca_file: Some(node.dir.join(file)), ..Tls::default() };
    let table = [
        ("localhost", trusting("ca.pem"), NO_SERVER),
        ("localhost", Tls { max_version: Some(TlsVersion::V1_2), ..trusting("ca.pem") }, NO_SERVER),
        ("localhost", Tls { min_version: Some(TlsVersion::V1_3), ..trusting("ca.pem") }, NO_SERVER),
        ("127.0.0.1", trusting("ca.pem"), "not valid for name"),
        ("localhost", trusting("other-ca.pem"), "UnknownIssuer"),
        ("localhost", Tls { legacy_version: true, ..trusting("other-ca.pem") }, "UnknownIssuer"),
        ("localhost", Tls::default(), "UnknownIssuer"),
        ("127.0.0.1", Tls { legacy_version: true, ..Tls::default() }, NO_SERVER),
        ("localhost", trusting("missing.pem"), "missing.pem"),
    ];
    for (host, tls, words) in table {
        Agent::start(secured(&node, &url, host, tls)).until_down(words).await;
    }
}

/// Kolla writes addresses into `transport_url`.
#[tokio::test]
async fn the_name_check_can_be_turned_off_and_its_error_says_how() {
    let node = rabbit::shared().await;
    let url = node.fresh_url().replace(&format!(":{}", node.port), &format!(":{}", node.tls_port));
    let off = "ssl_enforce_hostname_verification = false";
    let table =
        [("ca.pem", "", off), ("ca.pem", off, "takes the login"), ("other-ca.pem", off, "UnknownIssuer")];
    for (authority, line, words) in table {
        let file = node.dir.join("name-check.ini");
        let driver = "vpn_device_driver = strongswan_ipsec.StrongSwanDriver";
        let tls = format!("ssl = true\nssl_ca_file = {}\n{line}", node.dir.join(authority).display());
        let text = format!(
            "[DEFAULT]\ntransport_url = {url}\n[vpnagent]\n{driver}\n[oslo_messaging_rabbit]\n{tls}\n"
        );
        fs::write(&file, text).unwrap();
        let mut command = tokio::process::Command::new(env!("CARGO_BIN_EXE_neutron-ovn-vpn-agent"));
        let output =
            command.args(["check-config", "--host", "--config-file"]).arg(file).output().await.unwrap();
        let report = String::from_utf8(output.stdout).unwrap();
        assert!(report.lines().any(|line| line.contains("RabbitMQ: ") && line.contains(words)), "{report}");
    }
}

#[tokio::test]
async fn ssl_that_does_not_match_the_port_is_named() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let tls = Tls { legacy_version: true, ..Tls::default() };
    let without = Settings { tls: None, ..secured(&node, &url, "127.0.0.1", tls.clone()) };
    for (settings, words) in
        [(without, "ssl"), (Settings { tls: Some(tls), ..settings(&url) }, "TLS handshake")]
    {
        Agent::start(settings).until_down(words).await;
    }
}

#[tokio::test]
async fn a_client_certificate_logs_in_and_a_renewed_one_is_picked_up() {
    let node = rabbit::shared().await;
    let url = node.fresh_url();
    let mut neutron = Oslo::neutron(&url, &json!({})).await;
    // With EXTERNAL, the certificate is all that the broker has to go by.
    let presenting = |cert_file, key_file| {
        let tls = Tls { ca_file: Some(node.dir.join("ca.pem")), cert_file, key_file, ..Tls::default() };
        Agent::start(Settings { login: Login::External, ..secured(&node, &url, "localhost", tls) })
    };
    let file = |name| Some(node.dir.join(name));
    presenting(None, None).until_down("ACCESS_REFUSED").await;
    assert_eq!(presenting(file("agent.pem"), file("agent.key")).until_connected().await, []);

    let renewed = node.dir.join("renewed.pem");
    let stranger = ["stranger.pem", "stranger.key"].map(|name| fs::read(node.dir.join(name)).unwrap());
    fs::write(&renewed, stranger.concat()).unwrap();
    let mut agent = presenting(Some(renewed.clone()), None);
    agent.until_down("broker ").await;
    fs::copy(node.dir.join("agent-with-key.pem"), renewed).unwrap();
    agent.until_connected().await;
    agent.assert_works_with(&mut neutron).await;
}
