//! What the link needs to know, as plain values. Each default is oslo.messaging's.

use std::{path::PathBuf, time::Duration};

use super::transport_url::Broker;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// The option `host` gives the name by which Neutron knows the agent.
    pub host: String,
    /// This is the option `control_exchange`.
    pub exchange: String,
    pub brokers: Vec<Broker>,
    pub vhost: String,
    /// This is the option `rabbit_login_method`.
    pub login: Login,
    /// The TLS settings are present if `ssl` is true.
    pub tls: Option<Tls>,
    pub layout: Layout,
    /// This is the option `heartbeat_timeout_threshold`, in seconds. With 0 the broker's offer is taken.
    pub heartbeat: u16,
    /// This is the option `kombu_failover_strategy`.
    pub failover: Failover,
    /// `rabbit_retry_interval` gives the first pause after every broker has been tried.
    pub retry_interval: Duration,
    /// `rabbit_interval_max` gives the longest pause between such rounds.
    pub retry_interval_max: Duration,
    /// This is the option `rpc_response_timeout`.
    pub response_timeout: Duration,
    /// Each time a method's timeout passes, it doubles, up to `rpc_response_max_timeout`.
    pub response_max_timeout: Duration,
    /// This is the option `rpc_ping_enabled`.
    pub ping: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            host: "localhost".into(),
            exchange: "neutron".into(),
            brokers: vec![Broker::default()],
            vhost: "/".into(),
            login: Login::AmqPlain,
            tls: None,
            layout: Layout::default(),
            heartbeat: 60,
            failover: Failover::RoundRobin,
            retry_interval: Duration::from_secs(1),
            retry_interval_max: Duration::from_secs(30),
            response_timeout: Duration::from_secs(60),
            response_max_timeout: Duration::from_secs(600),
            ping: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Login {
    AmqPlain,
    Plain,
    External,
    RabbitCrDemo,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failover {
    RoundRobin,
    Shuffle,
}

/// The files are read again for each connection. An empty option is `None`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tls {
    /// This is the option `ssl_ca_file`. With it the broker's name is checked too, unless
    /// `ssl_enforce_hostname_verification` is false. Without it, the system's roots are trusted and the name is not
    /// checked.
    pub ca_file: Option<PathBuf>,
    /// This is the option `ssl_cert_file`.
    pub cert_file: Option<PathBuf>,
    /// This is the option `ssl_key_file`, unless the key is in `cert_file`.
    pub key_file: Option<PathBuf>,
    /// The deprecated `ssl_version` is set. Without `ca_file`, oslo.messaging then checks nothing.
    pub legacy_version: bool,
    /// This is the option `tls_minimum_version`.
    pub min_version: Option<TlsVersion>,
    /// This is the option `tls_maximum_version`.
    pub max_version: Option<TlsVersion>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum TlsVersion {
    V1_2,
    V1_3,
}

/// The options that shape exchanges and queues. The broker refuses a declaration that differs
/// from the one that made the object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Layout {
    /// This is the option `amqp_durable_queues`.
    pub durable: bool,
    /// This is the option `amqp_auto_delete`.
    pub auto_delete: bool,
    /// This is the option `rabbit_ha_queues`.
    pub ha: bool,
    /// This is the option `rabbit_quorum_queue`.
    pub quorum: bool,
    /// This is the option `rabbit_transient_quorum_queue`.
    pub transient_quorum: bool,
    /// This is the option `rabbit_stream_fanout`.
    pub stream_fanout: bool,
    /// This is the option `rabbit_quorum_delivery_limit`. Like the next three, 0 leaves it out.
    pub delivery_limit: i64,
    /// This is the option `rabbit_quorum_max_memory_length`.
    pub max_memory_length: i64,
    /// This is the option `rabbit_quorum_max_memory_bytes`.
    pub max_memory_bytes: i64,
    /// This is the option `rabbit_transient_queues_ttl`, in seconds.
    pub transient_ttl: u32,
    /// This is the option `rabbit_qos_prefetch_count`; 0 is no limit.
    pub prefetch: u16,
    /// This is the option `enable_cancel_on_failover`.
    pub cancel_on_failover: bool,
    /// `<hostname>:<processname>`, if `use_queue_manager` is true.
    pub queue_manager: Option<String>,
}

impl Default for Layout {
    fn default() -> Self {
        Self {
            durable: false,
            auto_delete: false,
            ha: false,
            quorum: false,
            transient_quorum: false,
            stream_fanout: false,
            delivery_limit: 0,
            max_memory_length: 0,
            max_memory_bytes: 0,
            transient_ttl: 1800,
            prefetch: 0,
            cancel_on_failover: false,
            queue_manager: None,
        }
    }
}

impl Settings {
    /// Refuses the combinations that oslo.messaging refuses, and names that AMQP cannot carry.
    /// The error names the options.
    pub fn check(&self) -> Result<(), &'static str> {
        let layout = &self.layout;
        let tls = |is_wrong: fn(&Tls) -> bool| self.tls.as_ref().is_some_and(is_wrong);
        let manager = layout.queue_manager.as_ref().map_or(0, String::len);
        let faults = [
            (
                layout.ha && (layout.quorum || layout.transient_quorum),
                "rabbit_ha_queues cannot be combined with rabbit_quorum_queue or \
                 rabbit_transient_quorum_queue",
            ),
            (
                layout.stream_fanout && !layout.transient_quorum,
                "rabbit_stream_fanout needs rabbit_transient_quorum_queue",
            ),
            (
                layout.stream_fanout && layout.prefetch == 0,
                "rabbit_stream_fanout needs a rabbit_qos_prefetch_count above 0",
            ),
            (
                tls(|tls| tls.key_file.is_some() && tls.cert_file.is_none()),
                "ssl_key_file needs ssl_cert_file",
            ),
            (
                tls(|tls| tls.max_version.is_some() && tls.min_version > tls.max_version),
                "tls_minimum_version is above tls_maximum_version",
            ),
            (
                self.exchange.is_empty() || self.exchange.len() > 255,
                "control_exchange must be 1 to 255 bytes",
            ),
            (self.vhost.len() > 255, "the virtual host in transport_url is longer than 255 bytes"),
            // The longest name is ipsec_agent.<host>.<host>.
            (self.host.len() > 121, "host is longer than 121 bytes, so its queue's name would not fit"),
            (
                self.host.len() + manager > 233,
                "host, hostname and processname are together too long for a queue's name",
            ),
        ];
        faults.into_iter().find(|(found, _)| *found).map_or(Ok(()), |(_, fault)| Err(fault))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn impossible_combinations_name_their_options() {
        let layout = |layout| Settings { layout, ..Settings::default() };
        let tls = |tls| Settings { tls: Some(tls), ..Settings::default() };
        let plain = Layout::default;
        let stream = || Layout { stream_fanout: true, ..Layout::default() };
        let old = Some(TlsVersion::V1_2);
        let new = Some(TlsVersion::V1_3);
        let table = [
            (layout(Layout { ha: true, transient_quorum: true, ..plain() }), "rabbit_ha_queues"),
            (layout(Layout { prefetch: 10, ..stream() }), "needs rabbit_transient_quorum_queue"),
            (layout(Layout { transient_quorum: true, ..stream() }), "rabbit_qos_prefetch_count"),
            (layout(Layout { queue_manager: Some("x".repeat(225)), ..plain() }), "processname"),
            (tls(Tls { key_file: Some("key".into()), ..Tls::default() }), "ssl_cert_file"),
            (tls(Tls { min_version: new, max_version: old, ..Tls::default() }), "tls_minimum_version"),
            (Settings { host: "h".repeat(122), ..Settings::default() }, "121 bytes"),
        ];
        for (settings, option) in table {
            assert!(settings.check().unwrap_err().contains(option), "{option}");
        }
        assert_eq!(tls(Tls { min_version: new, ..Tls::default() }).check(), Ok(()));
    }
}
