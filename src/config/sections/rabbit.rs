//! The settings of the link to RabbitMQ.

use crate::{
    config::{
        error::Error,
        kind::Value,
        options::RABBIT,
        values::{MAX_NUMBER, Values},
    },
    rpc::{Failover, Layout, Login, Settings, Tls, TlsVersion, TransportUrl},
};

pub(in crate::config) fn settings(values: &Values, url: TransportUrl) -> Result<Settings, Error> {
    let rabbit = |name| values.get(RABBIT, name);
    let settings = Settings {
        host: values.get("DEFAULT", "host").text().into(),
        exchange: values.get("DEFAULT", "control_exchange").required_line()?.into(),
        brokers: url.brokers,
        vhost: url.vhost,
        login: match rabbit("rabbit_login_method").text() {
            "PLAIN" => Login::Plain,
            "EXTERNAL" => Login::External,
            "RABBIT-CR-DEMO" => Login::RabbitCrDemo,
            _ => Login::AmqPlain,
        },
        tls: rabbit("ssl").is_on().then(|| tls(values)).transpose()?,
        layout: layout(values)?,
        heartbeat: rabbit("heartbeat_timeout_threshold").within(0..=u16::MAX)?,
        failover: match rabbit("kombu_failover_strategy").text() {
            "shuffle" => Failover::Shuffle,
            _ => Failover::RoundRobin,
        },
        retry_interval: rabbit("rabbit_retry_interval").seconds()?,
        retry_interval_max: rabbit("rabbit_interval_max").seconds()?,
        response_timeout: values.get("DEFAULT", "rpc_response_timeout").seconds()?,
        response_max_timeout: values.get("DEFAULT", "rpc_response_max_timeout").seconds()?,
        ping: values.get("DEFAULT", "rpc_ping_enabled").is_on(),
    };
    settings.check().map_err(|fault| locate(values, fault))?;
    Ok(settings)
}

/// Returns a warning if the operator has turned off a check that would otherwise be made.
pub(in crate::config) fn name_check_off(values: &Values) -> Option<String> {
    if !values.get(RABBIT, "ssl").is_on() || values.get(RABBIT, "ssl_ca_file").text().is_empty() {
        return None;
    }
    let setting = values.get(RABBIT, "ssl_enforce_hostname_verification");
    let warning =
        "the broker's name is not checked, so any holder of a certificate from that CA can pose as it";
    (setting.resolved.value == Value::Boolean(false)).then(|| setting.refuse(warning).to_string())
}

/// Blames the first option that `fault` names and that was set, so that the error has a line.
fn locate(values: &Values, fault: &str) -> Error {
    // `[OVS]` also has an `ssl_key_file` and an `ssl_cert_file`.
    let set = |word| values.all().find(|one| one.spec.name == word && one.is_set() && one.group != "OVS");
    fault.split([' ', ',']).find_map(set).unwrap_or_else(|| values.get("DEFAULT", "host")).refuse(fault)
}

fn tls(values: &Values) -> Result<Tls, Error> {
    let rabbit = |name| values.get(RABBIT, name);
    let version = |name| match rabbit(name).text() {
        "1.2" => Some(TlsVersion::V1_2),
        "1.3" => Some(TlsVersion::V1_3),
        _ => None,
    };
    Ok(Tls {
        ca_file: rabbit("ssl_ca_file").path()?,
        cert_file: rabbit("ssl_cert_file").path()?,
        key_file: rabbit("ssl_key_file").path()?,
        legacy_version: !rabbit("ssl_version").line()?.is_empty(),
        min_version: version("tls_minimum_version"),
        max_version: version("tls_maximum_version"),
    })
}

fn layout(values: &Values) -> Result<Layout, Error> {
    let rabbit = |name| values.get(RABBIT, name);
    Ok(Layout {
        durable: rabbit("amqp_durable_queues").is_on(),
        auto_delete: rabbit("amqp_auto_delete").is_on(),
        ha: rabbit("rabbit_ha_queues").is_on(),
        quorum: rabbit("rabbit_quorum_queue").is_on(),
        transient_quorum: rabbit("rabbit_transient_quorum_queue").is_on(),
        stream_fanout: rabbit("rabbit_stream_fanout").is_on(),
        delivery_limit: rabbit("rabbit_quorum_delivery_limit").integer(),
        max_memory_length: rabbit("rabbit_quorum_max_memory_length").integer(),
        max_memory_bytes: rabbit("rabbit_quorum_max_memory_bytes").integer(),
        transient_ttl: rabbit("rabbit_transient_queues_ttl").within(0..=MAX_NUMBER)?,
        prefetch: rabbit("rabbit_qos_prefetch_count").within(0..=u16::MAX)?,
        cancel_on_failover: rabbit("enable_cancel_on_failover").is_on(),
        queue_manager: if rabbit("use_queue_manager").is_on() {
            Some(format!("{}:{}", rabbit("hostname").line()?, rabbit("processname").line()?))
        } else {
            None
        },
    })
}
