//! Every option that the agent knows. A test keeps `docs/reference/options.md` and the sample
//! in `etc/` equal to this table.

use super::{
    ini::section_name,
    kind::Kind::{
        self, Boolean, Choice, ChoiceInAnyCase, Float, Host, List, Remote, Remotes, Repeated, Text,
    },
};
use crate::logging::DEFAULT_DATE_FORMAT;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fallback {
    Unset,
    /// The default as it would be written in a file.
    Text(&'static str),
    HostName,
    Program,
}

#[derive(Clone, Copy, Debug)]
pub struct Spec {
    pub name: &'static str,
    pub kind: Kind,
    pub default: Fallback,
    /// The help is `None` for an option of the Python agent that is checked but has no effect.
    pub help: Option<&'static str>,
    pub secret: bool,
}

/// A group is spelt as oslo.config registers it, which `${group.name}` must match.
pub const GROUPS: [(&str, &[Spec]); 12] = [
    ("DEFAULT", DEFAULT),
    ("vpnagent", VPNAGENT),
    ("ovs", LOWER_OVS),
    ("OVS", UPPER_OVS),
    ("ovn", OVN),
    ("ipsec", IPSEC),
    ("strongswan", STRONGSWAN),
    ("libreswan", LIBRESWAN),
    ("pluto", PLUTO),
    (RABBIT, OSLO_MESSAGING_RABBIT),
    ("AGENT", AGENT),
    ("oslo_concurrency", &[without_effect("lock_path", Text, UNSET)]),
];

pub(super) const RABBIT: &str = "oslo_messaging_rabbit";

pub fn all() -> impl Iterator<Item = (&'static str, &'static Spec)> {
    GROUPS.into_iter().flat_map(|(group, specs)| specs.iter().map(move |spec| (group, spec)))
}

pub(super) fn find(group: &str, name: &str) -> Option<&'static Spec> {
    all().find(|(known, spec)| *known == group && spec.name == name).map(|(_, spec)| spec)
}

/// Returns an option's name as messages give it.
pub(super) fn title(group: &str, name: &str) -> String {
    format!("[{}] {name}", section_name(group))
}

/// The section and name that an old name stands for.
pub(super) fn new_name(section: &str, key: &str) -> Option<(&'static str, &'static str)> {
    match (section, key) {
        ("DEFAULT", "rpc_thread_pool_size") => Some(("DEFAULT", "executor_thread_pool_size")),
        (RABBIT, "kombu_reconnect_timeout") => Some((RABBIT, "kombu_missing_consumer_retry_timeout")),
        ("libreswan", _) => find("pluto", key).map(|spec| ("pluto", spec.name)),
        _ => retired_name(section, key),
    }
}

/// Some release since 2024.1 reads these old names, and the newest does not.
pub(super) fn retired_name(section: &str, key: &str) -> Option<(&'static str, &'static str)> {
    match (section, key) {
        ("DEFAULT", "log_config") => Some(("DEFAULT", "log_config_append")),
        ("DEFAULT", "logfile") => Some(("DEFAULT", "log_file")),
        ("DEFAULT", "logdir") => Some(("DEFAULT", "log_dir")),
        (RABBIT, "rabbit_use_ssl") => Some((RABBIT, "ssl")),
        (RABBIT, "kombu_ssl_version") => Some((RABBIT, "ssl_version")),
        (RABBIT, "kombu_ssl_keyfile") => Some((RABBIT, "ssl_key_file")),
        (RABBIT, "kombu_ssl_certfile") => Some((RABBIT, "ssl_cert_file")),
        (RABBIT, "kombu_ssl_ca_certs") => Some((RABBIT, "ssl_ca_file")),
        (RABBIT, "rabbit_quroum_max_memory_length") => Some((RABBIT, "rabbit_quorum_max_memory_length")),
        (RABBIT, "rabbit_quroum_max_memory_bytes") => Some((RABBIT, "rabbit_quorum_max_memory_bytes")),
        (
            "DEFAULT",
            "amqp_auto_delete"
            | "kombu_reconnect_delay"
            | "rabbit_ha_queues"
            | "rabbit_login_method"
            | "rabbit_retry_backoff"
            | "rpc_conn_pool_size",
        ) => find(RABBIT, key).map(|spec| (RABBIT, spec.name)),
        ("openswan", _) => find("libreswan", key).map(|spec| ("libreswan", spec.name)),
        _ => None,
    }
}

const fn option(name: &'static str, kind: Kind, default: Fallback, help: &'static str) -> Spec {
    Spec { name, kind, default, help: Some(help), secret: false }
}

const fn without_effect(name: &'static str, kind: Kind, default: Fallback) -> Spec {
    Spec { name, kind, default, help: None, secret: false }
}

const fn is(text: &'static str) -> Fallback {
    Fallback::Text(text)
}

const fn at_least(min: i64) -> Kind {
    Kind::Integer { min, max: i64::MAX }
}

const INTEGER: Kind = at_least(i64::MIN);
const UNSET: Fallback = Fallback::Unset;
const OFF: Fallback = is("false");
const ON: Fallback = is("true");
const TLS_VERSION: Kind = Choice(&["1.2", "1.3"]);
const LEVEL: Kind = Choice(&["CRITICAL", "ERROR", "WARNING", "INFO", "DEBUG"]);

#[rustfmt::skip]
const DEFAULT: &[Spec] = &[
    option("host", Host, Fallback::HostName,
        "The name by which Neutron knows the agent. It must equal the `hostname` of this OVN chassis."),
    option("state_path", Text, is("/var/lib/neutron"), "The folder for the agent's state."),
    option("interface_driver", Text, is("openvswitch"),
        "How ports are plugged. Only Open vSwitch works with OVN. The L3 profile plugs none."),
    option("ovs_use_veth", Boolean, OFF, "Make new ports as veth pairs instead of OVS internal ports."),
    Spec { secret: true, ..option("transport_url", Text, is("rabbit://"),
        "The brokers: `rabbit://USER:PASSWORD@HOST:PORT,.../VHOST`. A query such as `?ssl=1` overrides \
         `[oslo_messaging_rabbit]`.") },
    option("control_exchange", Text, is("neutron"), "Neutron's RabbitMQ exchange."),
    option("rpc_response_timeout", INTEGER, is("60"), "Seconds to wait for Neutron's answer to a call."),
    option("rpc_response_max_timeout", at_least(1), is("600"),
        "Each time a call times out, its timeout doubles, up to this many seconds. Less than \
         `rpc_response_timeout` counts as that."),
    option("rpc_ping_enabled", Boolean, OFF, "Answer `oslo_rpc_server_ping`, which health probes send."),
    option("graceful_shutdown_timeout", INTEGER, is("60"),
        "Seconds that work in progress gets after SIGTERM; 0 is no limit."),
    option("config_source", List, is(""), "Further sources are not supported: the agent reads files, flags and the environment only."),
    option("debug", Boolean, OFF, "Log at DEBUG level instead of INFO."),
    option("default_log_levels", List, is(""),
        "Levels as `LOGGER=LEVEL`, which beat `debug`. `neutron_vpnaas` is the whole agent, and a name such \
         as `neutron_ovn_vpn_agent.rpc` is one module. Other loggers are ignored."),
    option("log_file", Text, UNSET, "Append the log to this file. A relative path starts at `log_dir`."),
    option("log_dir", Text, UNSET, "The folder of the log file, which without `log_file` is `PROGRAM.log`."),
    option("use_stderr", Boolean, OFF, "Log to stderr."),
    option("use_syslog", Boolean, OFF, "Log to syslog, at `/dev/log`."),
    option("use_journal", Boolean, OFF, "Log to the systemd journal."),
    option("syslog_log_facility", Text, is("LOG_USER"), "The facility for syslog and the journal."),
    option("use_json", Boolean, OFF, "Log each event as one JSON object."),
    option("log_config_append", Text, UNSET,
        "A Python logging file. It is not read: if this is set, the agent logs text to stdout alone."),
    option("log_date_format", Text, is(DEFAULT_DATE_FORMAT), "The strftime format of the log's dates."),
    option("log_rotation_type", ChoiceInAnyCase(&["none", "interval", "size"]), is("none"),
        "When the agent itself rotates the log file, to `FILE.1`, `FILE.2` and so on."),
    option("log_rotate_interval", INTEGER, is("1"), "The number of units between rotations by `interval`."),
    option("log_rotate_interval_type",
        ChoiceInAnyCase(&["Seconds", "Minutes", "Hours", "Days", "Weekday", "Midnight"]), is("days"),
        "The unit of `log_rotate_interval`. `Midnight` is daily and `Weekday` weekly, whatever the number."),
    option("max_logfile_size_mb", INTEGER, is("200"), "The size in MiB for rotation by `size`; 0 is never."),
    option("max_logfile_count", INTEGER, is("30"), "How many rotated files are kept; 0 turns rotation off."),
    option("rate_limit_interval", INTEGER, is("0"), "The seconds that `rate_limit_burst` counts over; 0 or less is no limit."),
    option("rate_limit_burst", INTEGER, is("0"), "The most events logged in each interval; 0 or less is no limit."),
    option("rate_limit_except_level", Text, is("CRITICAL"), "Events of this level and above are never limited; empty exempts none."),
    without_effect("executor_thread_pool_size", INTEGER, is("64")),
    without_effect("log_options", Boolean, ON),
    without_effect("log_color", Boolean, OFF),
    without_effect("publish_errors", Boolean, OFF),
    without_effect("use_eventlog", Boolean, OFF),
    without_effect("watch_log_file", Boolean, OFF),
];

#[rustfmt::skip]
const VPNAGENT: &[Spec] = &[
    option("vpn_device_driver", Repeated,
        is("neutron_vpnaas.services.vpn.device_drivers.ovn_ipsec.OvnStrongSwanDriver"),
        "The IPsec daemon, unless `driver` is pinned. An OVN driver selects the OVN profile, and one of the L3 agent's, \
         such as `strongswan_ipsec.StrongSwanDriver`, the L3 profile. Repeats must agree."),
    option("driver", ChoiceInAnyCase(&["auto", "vici", "starter", "libreswan"]), is("auto"),
        "`auto` follows `vpn_device_driver`, and drives strongSwan through VICI unless a `[strongswan]` template \
         is set or the vici plugin is missing. Any other value pins that driver: the agent does not start \
         without its programs, and `vici` is refused with a `[strongswan]` template."),
    option("resync_interval", at_least(0), is("900"),
        "Seconds between full fetches from Neutron, in case a notification was lost; 0 is never."),
    option("automatic_failover", Boolean, OFF,
        "Take over the routers of a chassis that has died, and fetch the ports of stranded routers. It needs \
         credentials in `[neutron]`."),
    option("initiate_after_move", Boolean, OFF,
        "Negotiate a response-only connection once when its router arrives from another chassis, so that the peer \
         need not wait for its DPD timeout."),
    option("strict_proposals", Boolean, OFF,
        "Offer and accept only the algorithms of a connection's policies, without the daemon's defaults after them."),
    option("split_narrowed_selectors", Boolean, ON,
        "With IKEv2, add an SA for each pair of subnets that the peer narrowed away. Turn it off for peers \
         that allow one SA, such as AWS."),
    option("force_udp_encapsulation", Boolean, OFF,
        "Wrap ESP in UDP even without a NAT, for paths or peers that lose bare ESP."),
    option("extended_sequence_numbers", Boolean, ON,
        "With IKEv2 and the kernel's ESP, offer 64-bit sequence numbers as well as 32-bit ones."),
    option("hardware_offload", Boolean, OFF,
        "Let the external port's card do ESP if it can. Only the vici driver uses this."),
    option("per_cpu_sas", Boolean, OFF,
        "With IKEv2, make an SA for each CPU if the peer agrees. It needs the vici driver, strongSwan 6.0.2 and \
         Linux 6.13."),
    option("workarounds", Repeated, UNSET,
        "Sets the six options above for one peer or connection: its `peer_address` or id, and then settings, as \
         in `203.0.113.7 split_narrowed_selectors=false`. A connection's line beats its peer's. Connections that \
         share an IKE SA are strict, or use UDP, if any of them is."),
    option("sandbox", Boolean, ON,
        "Confine each IPsec daemon to its own router's files and processes. A change applies to the daemons that \
         start after it."),
    option("sandbox_read_only_paths", Kind::List, UNSET,
        "Further files and folders that a confined daemon may read, such as a plugin or a script outside `/usr`."),
    option("sandbox_writable_paths", Kind::List, UNSET,
        "Further files and folders that a confined daemon may write, such as a folder for logs. All daemons share them."),
    option("transit_mtu", Kind::Integer { min: 0, max: 65535 }, is("0"),
        "The MTU of a router's transit port; 0 derives it from the chassis's tunnel interface."),
    option("restore_from_disk", Boolean, OFF,
        "Keep each router's settings, keys included, on disk, and start its tunnels from there while Neutron \
         cannot be reached. This can revive a tunnel that was deleted meanwhile."),
    option("restore_max_age", at_least(1), is("86400"), "Seconds after which settings on disk are too old to restore."),
    option("history_max_age", at_least(1), is("7776000"), "Seconds for which `history` keeps an event; 90 days by default."),
    option("history_max_size_mb", at_least(0), is("128"),
        "MiB that the history may take on disk, after which its oldest events go. 0 turns it off."),
    option("metrics_listen", Text, UNSET, "Serve Prometheus metrics on this `ADDRESS:PORT`, such as `127.0.0.1:9469`."),
];

#[rustfmt::skip]
const LOWER_OVS: &[Spec] = &[
    option("ovsdb_connection", Remote, is("unix:/usr/local/var/run/openvswitch/db.sock"),
        "The local Open vSwitch database. Several remotes are tried in turn. If this is not set, the agent tries the default, \
         `unix:/run/openvswitch/db.sock` and `tcp:127.0.0.1:6640` in turn."),
    without_effect("ovsdb_connection_timeout", INTEGER, is("180")),
];

/// Neutron registers a second group on the same section.
#[rustfmt::skip]
const UPPER_OVS: &[Spec] = &[
    option("ovsdb_timeout", at_least(1), is("10"), "Seconds to wait for an answer from the local database."),
    option("integration_bridge", Text, is("br-int"), "The bridge that the routers' ports are added to."),
    option("datapath_type", Choice(&["system", "netdev"]), is("system"),
        "`netdev` says that the bridge uses the userspace datapath."),
    option("ssl_key_file", Text, UNSET, "The private key for an `ssl:` connection."),
    option("ssl_cert_file", Text, UNSET, "The certificate for an `ssl:` connection."),
    option("ssl_ca_cert_file", Text, UNSET, "The CA certificate for an `ssl:` connection."),
    without_effect("ovsdb_connection", Remote, is("tcp:127.0.0.1:6640")),
    without_effect("of_inactivity_probe", at_least(0), is("10")),
    without_effect("ovsdb_debug", Boolean, OFF),
];

#[rustfmt::skip]
const OVN: &[Spec] = &[
    option("ovn_sb_connection", Remotes, is("tcp:127.0.0.1:6642"),
        "The Southbound database: the members of one cluster, or relays."),
    option("ovn_sb_private_key", Text, is(""), "The private key for `ssl:` remotes."),
    option("ovn_sb_certificate", Text, is(""), "The certificate for `ssl:` remotes."),
    option("ovn_sb_ca_cert", Text, is(""),
        "The CA certificate for `ssl:` remotes. The server's chain is checked, and its name is not."),
    option("ovsdb_connection_timeout", at_least(1), is("180"), "Seconds to wait for an answer from Southbound."),
    option("ovsdb_probe_interval", at_least(0), is("60000"),
        "Milliseconds of silence before either database is probed; 0 is never, and 1 to 999 count as 1000."),
    option("ovsdb_retry_max_interval", at_least(1), is("180"),
        "The longest pause in seconds between attempts to reach either database. More than 8 counts as 8."),
    without_effect("ovsdb_log_level", LEVEL, is("INFO")),
];

#[rustfmt::skip]
const IPSEC: &[Spec] = &[
    option("config_base_dir", Text, is("$state_path/ipsec"), "Holds a folder for each router."),
    option("ipsec_status_check_interval", INTEGER, is("60"), "Seconds between polls of the tunnels' status, beside the daemon's own events; 0 is never."),
    option("enable_detailed_logging", Boolean, OFF, "Copy each connection's IKE messages to the log."),
];

#[rustfmt::skip]
const STRONGSWAN: &[Spec] = &[
    option("default_config_area", Text, is("/etc/strongswan.d"),
        "A folder of strongSwan settings that apply to every router's daemon."),
    option("ipsec_config_template", Text, UNSET, "Your own Jinja template for `ipsec.conf`."),
    option("ipsec_secret_template", Text, UNSET, "Your own Jinja template for `ipsec.secrets`."),
    option("strongswan_config_template", Text, UNSET, "Your own Jinja template for `strongswan.conf`."),
];

const LIBRESWAN: &[Spec] = &[
    option("ipsec_config_template", Text, UNSET, "Your own Jinja template for `ipsec.conf`."),
    option("ipsec_secret_template", Text, UNSET, "Your own Jinja template for `ipsec.secrets`."),
];

#[rustfmt::skip]
const PLUTO: &[Spec] = &[
    option("shutdown_check_timeout", INTEGER, is("1"), "Seconds of the first wait for Libreswan's daemon to stop."),
    option("shutdown_check_retries", INTEGER, is("5"), "How many such waits there are."),
    option("shutdown_check_back_off", Float { min: 0.0, max: 100.0 }, is("1.5"),
        "The factor by which each wait is longer than the last."),
    without_effect("restart_check_config", Boolean, OFF),
];

#[rustfmt::skip]
const OSLO_MESSAGING_RABBIT: &[Spec] = &[
    option("amqp_durable_queues", Boolean, OFF, "Make the exchange and the topic queues durable."),
    option("amqp_auto_delete", Boolean, OFF, "Have the broker delete the exchange and the topic queues when unused."),
    option("rabbit_ha_queues", Boolean, OFF, "Declare queues with `x-ha-policy`. Not with quorum queues."),
    option("rabbit_quorum_queue", Boolean, OFF, "Make the topic queues quorum queues."),
    option("rabbit_transient_quorum_queue", Boolean, OFF, "Make the reply and fanout queues quorum queues."),
    option("rabbit_stream_fanout", Boolean, OFF,
        "Make the fanout queue a stream. Needs `rabbit_transient_quorum_queue` and `rabbit_qos_prefetch_count`."),
    option("rabbit_quorum_delivery_limit", INTEGER, is("0"), "`x-delivery-limit` of quorum queues; 0 leaves it out."),
    option("rabbit_quorum_max_memory_length", INTEGER, is("0"),
        "`x-max-in-memory-length` of quorum queues; 0 leaves it out."),
    option("rabbit_quorum_max_memory_bytes", INTEGER, is("0"),
        "`x-max-in-memory-bytes` of quorum queues; 0 leaves it out."),
    option("rabbit_transient_queues_ttl", at_least(0), is("1800"),
        "Seconds after which unused reply and fanout queues expire; 0 is never."),
    option("rabbit_qos_prefetch_count", INTEGER, is("0"), "The most unacknowledged messages; 0 is no limit."),
    option("enable_cancel_on_failover", Boolean, OFF, "Consume with `x-cancel-on-ha-failover`."),
    option("use_queue_manager", Boolean, OFF,
        "Name reply and fanout queues after `hostname` and `processname` instead of at random."),
    option("hostname", Text, Fallback::HostName, "The host's part of those names."),
    option("processname", Text, Fallback::Program, "The program's part of those names."),
    option("rabbit_login_method", Choice(&["AMQPLAIN", "PLAIN", "EXTERNAL", "RABBIT-CR-DEMO"]), is("AMQPLAIN"),
        "The SASL mechanism."),
    option("heartbeat_timeout_threshold", INTEGER, is("60"), "The AMQP heartbeat in seconds; 0 takes the broker's."),
    option("kombu_failover_strategy", Choice(&["round-robin", "shuffle"]), is("round-robin"),
        "The order in which brokers are tried."),
    option("rabbit_retry_interval", at_least(1), is("1"), "Seconds of the first pause after every broker has failed."),
    option("rabbit_interval_max", at_least(1), is("30"), "Seconds of the longest such pause."),
    option("ssl", Boolean, OFF, "Connect with TLS. The default port stays 5672."),
    option("ssl_ca_file", Text, UNSET,
        "The CA certificates. With them the broker's name is checked too; without, the system's are trusted \
         and the name is not checked."),
    option("ssl_enforce_hostname_verification", Boolean, UNSET,
        "Only `false` turns off the check of the broker's name, and gets a warning."),
    option("ssl_cert_file", Text, UNSET, "The agent's certificate, for mutual TLS."),
    option("ssl_key_file", Text, UNSET, "Its private key, unless that is in the same file."),
    option("ssl_version", Text, UNSET,
        "Deprecated. If it is set and `ssl_ca_file` is not, the broker's certificate is not checked at all."),
    option("tls_minimum_version", TLS_VERSION, UNSET, "The oldest TLS version offered."),
    option("tls_maximum_version", TLS_VERSION, UNSET, "The newest TLS version offered."),
    without_effect("conn_pool_min_size", INTEGER, is("2")),
    without_effect("conn_pool_ttl", INTEGER, is("1200")),
    without_effect("direct_mandatory_flag", Boolean, ON),
    without_effect("heartbeat_in_pthread", Boolean, OFF),
    without_effect("heartbeat_rate", INTEGER, is("3")),
    without_effect("kombu_compression", Text, UNSET),
    without_effect("kombu_missing_consumer_retry_timeout", INTEGER, is("60")),
    without_effect("kombu_reconnect_delay", Float { min: 0.0, max: 4.5 }, is("1.0")),
    without_effect("kombu_reconnect_splay", Float { min: 0.0, max: f64::INFINITY }, is("0.0")),
    without_effect("rabbit_retry_backoff", at_least(0), is("2")),
    without_effect("rpc_conn_pool_size", at_least(1), is("30")),
    without_effect("ssl_enforce_fips_mode", Boolean, OFF),
];

#[rustfmt::skip]
const AGENT: &[Spec] = &[
    option("extensions", List, is(""), "The L3 agent's extensions. Beside that agent, this one does not start while `vpnaas` is among them."),
    without_effect("root_helper", Text, is("sudo")),
    without_effect("root_helper_daemon", Text, UNSET),
    without_effect("use_helper_for_ns_read", Boolean, ON),
];
