//! From options to the settings of each part.

use std::{path::PathBuf, time::Duration};

use neutron_ovn_vpn_agent::{
    config::{IpsecDaemon, TemplatePaths},
    logging::{self, Rotation},
    rpc,
};

use crate::support::{check, load};

#[test]
fn an_empty_file_gives_the_defaults() {
    let config = load("").unwrap();
    assert_eq!(config.rpc, rpc::Settings { host: "node1".into(), ..rpc::Settings::default() });
    assert_eq!(config.logging, logging::Settings::default());
    let switches: Vec<_> = config.switch.remotes.iter().map(ToString::to_string).collect();
    let usual = [
        "unix:/usr/local/var/run/openvswitch/db.sock",
        "unix:/run/openvswitch/db.sock",
        "tcp:127.0.0.1:6640",
    ];
    assert_eq!(switches, usual);
    assert_eq!(config.southbound.probe_interval, Some(Duration::from_secs(60)));
    assert_eq!(config.ipsec.config_base_dir, PathBuf::from("/var/lib/neutron/ipsec"));
    assert_eq!(config.resync_interval, Some(Duration::from_secs(900)));
    assert!(
        config.ipsec.split_narrowed_selectors && !config.ipsec.strict_proposals && !config.restore_from_disk
    );
    assert_eq!((config.ports.transit_mtu, config.metrics_listen, config.warnings), (None, None, vec![]));
}

#[test]
fn zero_turns_off_and_an_empty_number_has_its_default() {
    let text = "[DEFAULT]\ngraceful_shutdown_timeout=0\nrpc_response_timeout=\n[vpnagent]\nresync_interval=0\n\
                [ovn]\novsdb_probe_interval=0\n[ipsec]\nipsec_status_check_interval=0";
    let config = load(text).unwrap();
    assert_eq!(
        [config.graceful_shutdown_timeout, config.resync_interval, config.switch.probe_interval],
        [None; 3]
    );
    assert_eq!(config.ipsec.status_check_interval, Duration::ZERO);
    assert_eq!(config.rpc.response_timeout, Duration::from_secs(60));
}

#[test]
fn the_query_of_the_url_overrides_the_section() {
    let with = |query| {
        load(format!(
            "[DEFAULT]\ntransport_url=rabbit://u:p@a,u:p@b/neutron?{query}\n[oslo_messaging_rabbit]\nssl=true"
        ))
    };
    assert_eq!(with("ssl=0").unwrap().rpc.tls, None);
    let legacy = rpc::Tls { legacy_version: true, ..rpc::Tls::default() };
    assert_eq!(with("ssl=1&ssl_version=TLSv1_2&ssl_ca_file=").unwrap().rpc.tls, Some(legacy));
    let managed = with("use_queue_manager=yes").unwrap().rpc.layout.queue_manager;
    assert_eq!(managed.as_deref(), Some("node1:neutron-ovn-vpn-agent"));
    assert!(with("ssl=maybe").unwrap_err().starts_with("a.ini:2, in the query of transport_url: "));
    assert!(with("tls=1").unwrap_err().contains("\"tls\" in its query is no option"));
}

#[test]
fn drivers_are_known_by_all_their_names() {
    let path = "neutron_vpnaas.services.vpn.device_drivers.ovn_ipsec";
    for (names, daemon, warnings) in [
        (format!("{path}.OvnLibreSwanDriver"), IpsecDaemon::Libreswan, 0),
        (format!("{path}.OvnOpenSwanDriver"), IpsecDaemon::Libreswan, 1),
        (format!("{path}.OvnStrongSwanDriver\nvpn_device_driver=strongswan"), IpsecDaemon::StrongSwan, 0),
    ] {
        let config = load(format!("[vpnagent]\nvpn_device_driver={names}")).unwrap();
        assert_eq!((config.ipsec.daemon, config.warnings.len()), (daemon, warnings), "{names}");
    }
}

#[test]
fn only_the_operators_templates_for_the_selected_daemon_count() {
    let stock = "/usr/lib/python3/dist-packages/neutron_vpnaas/services/vpn/device_drivers/template";
    let text = format!(
        "[strongswan]\nipsec_config_template=/etc/mine\nipsec_secret_template={stock}/strongswan/ipsec.secret.template\n\
         [libreswan]\nipsec_secret_template=/etc/other"
    );
    let expected = TemplatePaths { ipsec_conf: Some("/etc/mine".into()), ..TemplatePaths::default() };
    assert_eq!(load(text).unwrap().ipsec.templates, expected);
}

#[test]
fn a_pinned_driver_decides_the_daemon_and_whose_templates_count() {
    let templates = "[strongswan]\nipsec_config_template=/strong\n[libreswan]\nipsec_config_template=/libre";
    for (driver, device_driver, daemon, template) in [
        ("auto", "strongswan", IpsecDaemon::StrongSwan, "/strong"),
        ("auto", "libreswan", IpsecDaemon::Libreswan, "/libre"),
        ("starter", "libreswan", IpsecDaemon::StrongSwan, "/strong"),
        ("libreswan", "strongswan", IpsecDaemon::Libreswan, "/libre"),
        ("Libreswan", "strongswan", IpsecDaemon::Libreswan, "/libre"),
        ("STARTER", "libreswan", IpsecDaemon::StrongSwan, "/strong"),
        ("libreswan", "some.other.Driver", IpsecDaemon::Libreswan, "/libre"),
    ] {
        let text = format!("[vpnagent]\ndriver={driver}\nvpn_device_driver={device_driver}\n{templates}");
        let ipsec = load(&text).unwrap().ipsec;
        assert_eq!((ipsec.daemon, ipsec.templates.ipsec_conf), (daemon, Some(template.into())), "{text}");
    }
}

#[test]
fn vici_is_refused_with_the_operators_own_strongswan_template_only() {
    for option in ["ipsec_config_template", "ipsec_secret_template", "strongswan_config_template"] {
        let text = format!("[vpnagent]\ndriver=vici\n[strongswan]\n{option}=/etc/mine");
        let expected = format!(
            "a.ini:2: [vpnagent] driver: the vici driver uses no templates, but [strongswan] {option} is set \
             (a.ini:4); remove that option, or choose starter or auto"
        );
        assert_eq!(load(&text).unwrap_err(), expected);
        assert_eq!(check(&text, false).unwrap_err(), expected);
    }
    let stock = "/usr/lib/neutron_vpnaas/services/vpn/device_drivers/template/strongswan/ipsec.conf.template";
    let text = format!(
        "[vpnagent]\ndriver=vici\nvpn_device_driver=libreswan\n[strongswan]\nipsec_config_template={stock}\n\
         [libreswan]\nipsec_config_template=/etc/mine"
    );
    let ipsec = load(text).unwrap().ipsec;
    assert_eq!((ipsec.daemon, ipsec.templates), (IpsecDaemon::StrongSwan, TemplatePaths::default()));
}

#[test]
fn check_config_shows_a_pinned_driver() {
    let text = "[vpnagent]\ndriver=starter\nvpn_device_driver=libreswan";
    let report = check(text, false).unwrap();
    // The device driver still selects the profile.
    assert!(
        report.contains("\n  [vpnagent] driver = starter  (") && !report.contains("without effect"),
        "{report}"
    );
    assert!(check(text, true).unwrap().contains(r#""vpnagent.driver": "starter""#));
}

#[test]
fn sinks_follow_oslo_log() {
    for (options, stdout, file) in [
        ("use_syslog=true", true, None),
        ("use_journal=true", false, None),
        ("use_stderr=true", false, None),
        ("log_dir=/l", false, Some("/l/neutron-ovn-vpn-agent.log")),
        ("log_dir=/l\nlog_file=a.log", false, Some("/l/a.log")),
        ("log_dir=/l\nlog_file=/a.log", false, Some("/a.log")),
        ("log_dir=/l\nlog_config_append=/etc/logging.conf", true, None),
    ] {
        let log = load(format!("[DEFAULT]\n{options}")).unwrap().logging;
        assert_eq!(
            (log.stdout, log.file.map(|file| file.path)),
            (stdout, file.map(PathBuf::from)),
            "{options}"
        );
    }
    let text = "[DEFAULT]\nlog_dir=/l\nlog_rotation_type=Interval\nlog_rotate_interval=2\nlog_rotate_interval_type=hours";
    assert_eq!(
        load(text).unwrap().logging.file.unwrap().rotation,
        Some(Rotation::Every(Duration::from_secs(7200)))
    );
}

#[test]
fn what_cannot_work_is_refused_with_its_line_and_cause() {
    for (text, start, cause) in [
        (
            "[oslo_messaging_rabbit]\nrabbit_quorum_queue=1\nrabbit_ha_queues=1",
            "a.ini:3",
            "cannot be combined",
        ),
        ("[oslo_messaging_rabbit]\nrabbit_stream_fanout=1", "a.ini:2", "needs rabbit_transient_quorum_queue"),
        ("[oslo_messaging_rabbit]\nrabbit_qos_prefetch_count=70000", "a.ini:2", "from 0 to 65535"),
        ("[vpnagent]\nvpn_device_driver=strongswan\nvpn_device_driver=libreswan", "a.ini:3", "remove one"),
        ("[vpnagent]\nvpn_device_driver=a.StrongSwanDriver", "a.ini:2", "expected OvnStrongSwanDriver"),
        ("[vpnagent]\nmetrics_listen=9469", "a.ini:2", "an IP address and a port"),
        ("[vpnagent]\ntransit_mtu=100", "a.ini:2", "from 576"),
        ("[ovn]\novn_sb_connection=", "a.ini:2", "must name a server"),
        ("[ovn]\novn_sb_connection=tcp:a:99999", "a.ini:2", "tcp:a:99999"),
        (
            "[ovn]\novn_sb_connection=ssl:a:6642",
            "by default: [ovn] ovn_sb_private_key",
            "ssl: connection needs it",
        ),
        ("[ipsec]\nipsec_status_check_interval=-1", "a.ini:2", "from 0"),
        ("[DEFAULT]\ninterface_driver=linuxbridge", "a.ini:2", "expected openvswitch"),
        ("[DEFAULT]\nconfig_source=vault", "a.ini:2", "not supported"),
        ("[DEFAULT]\nuse_syslog=1\nsyslog_log_facility=LOCAL8", "a.ini:3", "a syslog facility"),
        ("[DEFAULT]\nlog_dir=$log_file\nlog_file=$log_dir", "a.ini:2", "lead back"),
    ] {
        let error = load(text).unwrap_err();
        assert!(error.starts_with(start) && error.contains(cause), "{text}: {error}");
        assert_eq!(check(text, false).unwrap_err(), error);
    }
}

#[test]
fn a_reference_may_name_any_option_that_is_set() {
    let text = "[DEFAULT]\nmy_ip=192.0.2.7\ncore_plugin=ml2\n[ovs]\novsdb_connection=tcp:$my_ip:6640";
    assert_eq!(load(text).unwrap().switch.remotes, ["tcp:192.0.2.7:6640".parse().unwrap()]);
    assert!(
        check(text, false).unwrap().contains("without effect on this agent:\n  [DEFAULT] core_plugin\n\n")
    );
}

#[test]
fn no_password_is_shown() {
    for text in [
        "[DEFAULT]\ntransport_url=rabbit://u:hunter2@a/\n[database]\nconnection=mysql://u:hunter2@a/",
        "[DEFAULT]\ntransport_url=rabbit://u:$hunter2@a/",
        "[DEFAULT]\ntransport_url=rabbit://u:12?hunter2=x@a/",
        "[DEFAULT]\ntransport_url=rabbit://u:12/hunter2@a/",
        "[DEFAULT]\ntransport_url=rabbit://u:12?ssl=hunter2@a/",
        "[DEFAULT]\ntransport_url=amqp://u:hunter2@a/",
        "[DEFAULT]\ntransport_url=rabbit://u:hunter2@a/\ndebug=$transport_url",
        "[DEFAULT]\ntransport_url\u{a0}rabbit://u:hunter2@a/",
        "[DEFAULT]\ndebug=true\n password=hunter2",
        "[DEFAULT]\nlog_dir=/l\n password=hunter2",
        "[DEFAULT]\nlog_dir=/l\n password=$hunter2",
        "[nova]\npassword hunter2",
        "[nova]\npassword hunter2==",
        "password=hunter2",
    ] {
        let shown = format!("{:?} {:?} {:?}", load(text), check(text, false), check(text, true));
        assert!(!shown.contains("hunter2"), "{text}: {shown}");
    }
}

#[test]
fn the_l3_agents_drivers_select_its_profile() {
    let with = |names: &[&str], more: &str| {
        let line = |name| format!("vpn_device_driver = neutron_vpnaas.services.vpn.device_drivers.{name}\n");
        load(format!("[vpnagent]\n{}{more}", names.iter().map(line).collect::<String>()))
    };
    let table = [
        ("strongswan_ipsec.StrongSwanDriver", IpsecDaemon::StrongSwan, 0),
        ("fedora_strongswan_ipsec.FedoraStrongSwanDriver", IpsecDaemon::StrongSwan, 0),
        ("libreswan_ipsec.LibreSwanDriver", IpsecDaemon::Libreswan, 0),
        ("ipsec.OpenSwanDriver", IpsecDaemon::Libreswan, 1),
    ];
    for (name, daemon, warnings) in table {
        let config = with(&[name], "[DEFAULT]\ninterface_driver = linuxbridge").unwrap();
        assert_eq!((config.ipsec.daemon, config.warnings.len()), (daemon, warnings), "{name}");
    }
    let idle = with(&[table[0].0], "restore_from_disk = true\n[agent]\nextensions = fip_qos,vpnaas").unwrap();
    assert!(
        !idle.restore_from_disk
            && idle.warnings[0].contains("no effect")
            && idle.warnings[1].contains("two owners")
    );
    let mixed = with(&[table[0].0, "ovn_ipsec.OvnStrongSwanDriver"], "").unwrap_err();
    assert!(mixed.starts_with("a.ini:3") && mixed.contains("one kind of router"), "{mixed}");
}
