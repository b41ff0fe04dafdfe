//! The settings of the two OVSDB connections.

use std::time::Duration;

use crate::{
    config::{
        error::Error,
        values::{MAX_NUMBER, Setting, Values},
    },
    ovsdb::{Remote, SouthboundSettings, SwitchSettings, TlsFiles},
};

/// The Python agent's two defaults, and between them the socket of every distribution.
const USUAL_SWITCHES: [&str; 3] =
    ["unix:/usr/local/var/run/openvswitch/db.sock", "unix:/run/openvswitch/db.sock", "tcp:127.0.0.1:6640"];

pub(in crate::config) fn southbound(values: &Values) -> Result<SouthboundSettings, Error> {
    let connection = values.get("ovn", "ovn_sb_connection");
    let remotes = remotes(connection, connection.list().iter().map(String::as_str))?;
    Ok(SouthboundSettings {
        tls: tls(values, &remotes, "ovn", ["ovn_sb_private_key", "ovn_sb_certificate", "ovn_sb_ca_cert"])?,
        remotes,
        timeout: values.get("ovn", "ovsdb_connection_timeout").seconds()?,
        probe_interval: probe_interval(values)?,
        retry_cap: values.get("ovn", "ovsdb_retry_max_interval").seconds()?,
    })
}

pub(in crate::config) fn switch(values: &Values) -> Result<SwitchSettings, Error> {
    let connection = values.get("ovs", "ovsdb_connection");
    let remotes = if connection.is_set() {
        remotes(connection, connection.line()?.trim_end_matches(',').split(','))?
    } else {
        remotes(connection, USUAL_SWITCHES)?
    };
    Ok(SwitchSettings {
        tls: tls(values, &remotes, "OVS", ["ssl_key_file", "ssl_cert_file", "ssl_ca_cert_file"])?,
        remotes,
        timeout: values.get("OVS", "ovsdb_timeout").seconds()?,
        probe_interval: probe_interval(values)?,
        retry_cap: values.get("ovn", "ovsdb_retry_max_interval").seconds()?,
        integration_bridge: values.get("OVS", "integration_bridge").required_line()?.into(),
    })
}

fn remotes<'a>(setting: &Setting, texts: impl IntoIterator<Item = &'a str>) -> Result<Vec<Remote>, Error> {
    let parse = |text: &str| {
        let remote = text.parse().ok().filter(|_| !text.contains('\n'));
        remote.ok_or_else(|| setting.unexpected_item("tcp:HOST:PORT, ssl:HOST:PORT or unix:PATH", text))
    };
    let remotes = texts.into_iter().map(parse).collect::<Result<Vec<_>, _>>()?;
    if remotes.is_empty() { Err(setting.refuse("it must name a server")) } else { Ok(remotes) }
}

fn tls(
    values: &Values,
    remotes: &[Remote],
    group: &'static str,
    names: [&'static str; 3],
) -> Result<TlsFiles, Error> {
    if !remotes.iter().any(Remote::is_ssl) {
        return Ok(TlsFiles::default());
    }
    let [private_key, certificate, ca_certificate] = names.map(|name| {
        let setting = values.get(group, name);
        setting
            .path()?
            .map(Some)
            .ok_or_else(|| setting.refuse("it is empty, but an ssl: connection needs it"))
    });
    Ok(TlsFiles { private_key: private_key?, certificate: certificate?, ca_certificate: ca_certificate? })
}

fn probe_interval(values: &Values) -> Result<Option<Duration>, Error> {
    let milliseconds = values.get("ovn", "ovsdb_probe_interval").within(0..=MAX_NUMBER)?;
    // OVS, too, probes once a second at most.
    Ok((milliseconds > 0).then(|| Duration::from_millis(milliseconds.max(1000).into())))
}
