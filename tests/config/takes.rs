//! The "Takes" column of the reference, and the test that holds it to what the reader does.
//!
//! An option's `Kind` is only its type in oslo.config. The agent narrows many of them further.

use neutron_ovn_vpn_agent::config::{
    Kind,
    options::{self, Spec},
};

use crate::support::load;

/// This is the largest number that the agent takes for a time or a count.
const MAX: i64 = i32::MAX as i64;

/// What the reference says of an option, with values on both sides of each limit.
pub struct Takes {
    pub text: String,
    accepted: Vec<String>,
    refused: Vec<String>,
}

fn described(text: impl ToString, accepted: &[&str], refused: &[&str]) -> Takes {
    let owned = |values: &[&str]| values.iter().map(ToString::to_string).collect();
    Takes { text: text.to_string(), accepted: owned(accepted), refused: owned(refused) }
}

fn whole(min: i64, max: i64) -> Takes {
    let text = match min {
        i64::MIN if max < i64::MAX => format!("a whole number, at most {max}"),
        _ => Kind::Integer { min, max }.to_string(),
    };
    let [below, above] = [i128::from(min) - 1, i128::from(max) + 1].map(|number| number.to_string());
    described(text, &[&min.to_string(), &max.to_string(), ""], &[&below, &above, "1.5", "ten"])
}

pub fn takes(spec: &Spec) -> Takes {
    match spec.name {
        "rpc_response_timeout"
        | "rpc_response_max_timeout"
        | "log_rotate_interval"
        | "restore_max_age"
        | "history_max_age"
        | "ovsdb_timeout"
        | "ovsdb_connection_timeout"
        | "ovsdb_retry_max_interval"
        | "rabbit_retry_interval"
        | "rabbit_interval_max" => whole(1, MAX),
        "graceful_shutdown_timeout"
        | "max_logfile_size_mb"
        | "history_max_size_mb"
        | "max_logfile_count"
        | "resync_interval"
        | "ovsdb_probe_interval"
        | "ipsec_status_check_interval"
        | "shutdown_check_timeout"
        | "rabbit_transient_queues_ttl" => whole(0, MAX),
        "rate_limit_interval" | "rate_limit_burst" => whole(i64::MIN, MAX),
        "shutdown_check_retries" => whole(0, 1000),
        "rabbit_qos_prefetch_count" | "heartbeat_timeout_threshold" => whole(0, 65535),
        "transit_mtu" => described(
            "0, or a whole number from 576 to 65535",
            &["0", "576", "65535"],
            &["-1", "1", "575", "65536"],
        ),
        "host" => {
            let name = |length: usize| format!("{}.{}", "a".repeat(60), "b".repeat(length - 61));
            described(
                format!("{}, at most 121 bytes", spec.kind),
                &["192.0.2.1", "fd00::1", "gw-1.example.org", &name(121)],
                &["", "gw_1", &name(122)],
            )
        }
        "extensions" => described("a list", &["", "fip_qos, vpnaas"], &[]),
        "control_exchange" => {
            described("text of 1 to 255 bytes", &["a", &"a".repeat(255)], &["", &"a".repeat(256)])
        }
        "integration_bridge" => described("text, not empty", &["br-ex"], &[""]),
        "state_path" | "config_base_dir" | "default_config_area" => {
            described("a path, not empty", &["/a b", "relative"], &[""])
        }
        "interface_driver" => described(
            "`openvswitch` or `neutron.agent.linux.interface.OVSInterfaceDriver`",
            &["openvswitch", "neutron.agent.linux.interface.OVSInterfaceDriver"],
            &["", "null", "linuxbridge"],
        ),
        "transport_url" => described("a `rabbit://` URL", &["rabbit://u:p@a:1,b/v"], &["", "amqp://a/"]),
        "config_source" => described("an empty list", &[""], &["vault"]),
        "default_log_levels" => described(
            "a list with commas of `LOGGER=LEVEL`",
            &["", "neutron_vpnaas=debug,amqp=WARN"],
            &["neutron_vpnaas=LOUD"],
        ),
        "syslog_log_facility" => described(
            "a syslog facility, in any case, with or without `LOG_`",
            &["LOG_LOCAL7", "daemon"],
            &["", "LOCAL8"],
        ),
        "log_date_format" => described("a strftime format", &["%d.%m. %T"], &["%"]),
        "rate_limit_except_level" => described(
            "empty, or one of CRITICAL, ERROR, WARNING, INFO, DEBUG, in any case",
            &["", "CRITICAL", "error", "Warning", "INFO", "DEBUG"],
            &["LOUD"],
        ),
        "vpn_device_driver" => described(
            "`strongswan`, `libreswan`, or `OvnStrongSwanDriver` or `OvnLibreSwanDriver` with or without the \
             default's module path; may be repeated",
            &[
                "strongswan",
                "libreswan",
                "OvnStrongSwanDriver",
                "neutron_vpnaas.services.vpn.device_drivers.ovn_ipsec.OvnLibreSwanDriver",
            ],
            &["", "other.OvnStrongSwanDriver"],
        ),
        "workarounds" => described(
            "a peer or a connection, and one or more `NAME=true` or `NAME=false`; may be repeated",
            &[
                "",
                "vpn.example.org strict_proposals=true",
                "2001:db8::1 strict_proposals=no force_udp_encapsulation=on",
            ],
            &["192.0.2.1", "strict_proposals=true", "192.0.2.1 strict=true", "192.0.2.1 strict_proposals"],
        ),
        "sandbox_read_only_paths" | "sandbox_writable_paths" => described(
            "a list with commas of absolute paths",
            &["", "/opt/a", "/opt/a,/srv/b"],
            &["a", "/opt/a,b"],
        ),
        "metrics_listen" => described(
            "empty, or an IP address and a port",
            &["", "127.0.0.1:9469", "[::]:9469"],
            &["9469", "localhost:9469"],
        ),
        "ovsdb_connection" | "ovn_sb_connection" => described(
            "a list with commas of `tcp:HOST:PORT`, `ssl:HOST:PORT` or `unix:PATH`, not empty",
            &["unix:/a", "tcp:a:1,ssl:[::1]:65535"],
            &["", "ptcp:1", "tcp:a:0", "tcp:a:65536"],
        ),
        _ => of_kind(spec.kind),
    }
}

fn of_kind(kind: Kind) -> Takes {
    match kind {
        Kind::Text => described(kind, &["", "any text"], &[]),
        Kind::Boolean => described(kind, &["true", "false"], &["", "maybe"]),
        Kind::Integer { min, max } => whole(min, max),
        Kind::Float { min, max } => {
            let [min, max, below, above] = [min, max, min - 0.1, max + 0.1].map(|number| number.to_string());
            described(kind, &[&min, &max], &[&below, &above, "nan"])
        }
        Kind::Choice(choices) => described(kind, choices, &["", "other"]),
        Kind::ChoiceInAnyCase(choices) => {
            let mut takes = described(kind, choices, &["", "other"]);
            takes.accepted.extend(choices.iter().map(|choice| choice.to_uppercase()));
            takes
        }
        Kind::List | Kind::Repeated | Kind::Host | Kind::Remote | Kind::Remotes => {
            panic!("an option of the kind {kind:?} needs its own entry in `takes`")
        }
    }
}

/// The settings that put an option to use, and that allow each of its values.
fn prerequisites(name: &str) -> &'static str {
    match name {
        "log_rotate_interval" | "log_rotate_interval_type" => "log_rotation_type=interval",
        "max_logfile_size_mb" | "max_logfile_count" => "log_rotation_type=size",
        "rabbit_stream_fanout" => {
            "[oslo_messaging_rabbit]\nrabbit_transient_quorum_queue=1\nrabbit_qos_prefetch_count=1"
        }
        "ovsdb_connection" => "[ovs]\nssl_key_file=k\nssl_cert_file=c\nssl_ca_cert_file=c",
        "ovn_sb_connection" => "[ovn]\novn_sb_private_key=k\novn_sb_certificate=c\novn_sb_ca_cert=c",
        _ => "",
    }
}

#[test]
fn each_option_takes_what_the_reference_says_and_no_more() {
    let common = "[oslo_messaging_rabbit]\nssl=1\nssl_cert_file=c\nuse_queue_manager=1\n\
                  [DEFAULT]\nlog_dir=/l\nuse_syslog=1\nrate_limit_interval=1\nrate_limit_burst=1";
    let mut disagreements = Vec::new();
    for (group, spec) in options::all().filter(|(_, spec)| spec.help.is_some()) {
        let name = spec.name;
        let read = |value| load(format!("{common}\n{}\n[{group}]\n{name} = {value}", prerequisites(name)));
        let Takes { accepted, refused, .. } = takes(spec);
        for value in &accepted {
            if let Err(error) = read(value) {
                disagreements.push(format!("{name} = {value} is refused: {error}"));
            }
        }
        for value in &refused {
            match read(value) {
                Err(error) if error.contains(&format!("] {name}: ")) => {}
                Err(error) => disagreements.push(format!("{name} = {value} blames another option: {error}")),
                Ok(_) => disagreements.push(format!("{name} = {value} is accepted")),
            }
        }
    }
    assert!(disagreements.is_empty(), "{disagreements:#?}");
}
