//! Where the two databases are, and how patiently to talk to them. It does no I/O.

use std::{fmt, net::Ipv6Addr, path::PathBuf, str::FromStr, time::Duration};

/// What OVS assumes when a remote names no port, whichever database is behind it.
const DEFAULT_PORT: u16 = 6640;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SouthboundSettings {
    /// The members of one cluster, or relays. Any of them will do.
    pub remotes: Vec<Remote>,
    pub tls: TlsFiles,
    /// The longest wait for the answer to a request.
    pub timeout: Duration,
    /// A server is probed after this much silence, and left after as much again. `None` turns probes off.
    pub probe_interval: Option<Duration>,
    /// The longest pause between attempts to connect. More than 8 s counts as 8 s.
    pub retry_cap: Duration,
}

/// How to reach the local database. The fields that [`SouthboundSettings`] also has mean the same.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SwitchSettings {
    /// These remotes lead to the one local database, and are tried in order.
    pub remotes: Vec<Remote>,
    pub tls: TlsFiles,
    pub timeout: Duration,
    pub probe_interval: Option<Duration>,
    pub retry_cap: Duration,
    pub integration_bridge: String,
}

/// PEM files for `ssl:` remotes, which need all three.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct TlsFiles {
    pub private_key: Option<PathBuf>,
    pub certificate: Option<PathBuf>,
    pub ca_certificate: Option<PathBuf>,
}

/// One server, in the notation of ovsdb(7). An IPv6 `host` has no brackets.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Remote {
    Unix(PathBuf),
    Tcp { host: String, port: u16 },
    Ssl { host: String, port: u16 },
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} is not an OVSDB remote: {why}")]
pub struct InvalidRemote {
    text: String,
    why: &'static str,
}

impl Remote {
    /// Reads a list with commas between its remotes.
    pub fn parse_list(text: &str) -> Result<Vec<Self>, InvalidRemote> {
        text.trim().trim_end_matches(',').split(',').map(str::parse).collect()
    }

    pub fn is_ssl(&self) -> bool {
        matches!(self, Self::Ssl { .. })
    }
}

impl FromStr for Remote {
    type Err = InvalidRemote;

    fn from_str(text: &str) -> Result<Self, InvalidRemote> {
        match text.trim().split_once(':') {
            Some(("unix", "")) => Err("the socket's path is missing"),
            // As in OVS, a relative path starts at its run directory.
            Some(("unix", path)) => Ok(Self::Unix(PathBuf::from("/var/run/openvswitch").join(path))),
            Some(("tcp", address)) => host_and_port(address).map(|(host, port)| Self::Tcp { host, port }),
            Some(("ssl", address)) => host_and_port(address).map(|(host, port)| Self::Ssl { host, port }),
            _ => Err("it must start with unix:, tcp: or ssl:"),
        }
        .map_err(|why| InvalidRemote { text: text.to_owned(), why })
    }
}

fn host_and_port(address: &str) -> Result<(String, u16), &'static str> {
    let is_ipv6 = |host: &str| host.split('%').next().is_some_and(|ip| ip.parse::<Ipv6Addr>().is_ok());
    let is_name = |host: &str| {
        !host.is_empty() && host.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b))
    };
    let (host, port) = if let Some(bracketed) = address.strip_prefix('[') {
        match bracketed.split_once(']').filter(|(host, _)| is_ipv6(host) || is_name(host)) {
            Some((host, "")) => (host, None),
            Some((host, rest)) => (host, Some(rest.strip_prefix(':').ok_or("a colon must follow the ]")?)),
            None => return Err("the brackets must enclose an address"),
        }
    } else {
        match address.rsplit_once(':') {
            None if is_name(address) => (address, None),
            // The Python library takes the last group of a bare IPv6 address for the port.
            Some((host, port)) if is_name(host) || is_ipv6(host) => (host, Some(port)),
            _ => return Err("expected HOST, HOST:PORT or [IPV6]:PORT"),
        }
    };
    let port = match port {
        None => DEFAULT_PORT,
        Some(port) => port.parse().ok().filter(|&port| port != 0).ok_or("the port must be 1 to 65535")?,
    };
    Ok((host.to_owned(), port))
}

impl fmt::Display for Remote {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (scheme, host, port) = match self {
            Self::Unix(path) => return write!(f, "unix:{}", path.display()),
            Self::Tcp { host, port } => ("tcp", host, port),
            Self::Ssl { host, port } => ("ssl", host, port),
        };
        if host.contains(':') {
            write!(f, "{scheme}:[{host}]:{port}")
        } else {
            write!(f, "{scheme}:{host}:{port}")
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn remotes_are_read_as_ovs_reads_them() {
        for (text, meant) in [
            ("unix:/run/openvswitch/db.sock", "unix:/run/openvswitch/db.sock"),
            ("unix:db.sock", "unix:/var/run/openvswitch/db.sock"),
            (" tcp:127.0.0.1:6642 ", "tcp:127.0.0.1:6642"),
            ("tcp:127.0.0.1", "tcp:127.0.0.1:6640"),
            ("ssl:ovsdb-sb-0.openstack.svc:6642", "ssl:ovsdb-sb-0.openstack.svc:6642"),
            ("tcp:[fd00::1]:6642", "tcp:[fd00::1]:6642"),
            ("ssl:[fe80::1%eth0]", "ssl:[fe80::1%eth0]:6640"),
            ("tcp:fd00::1:6642", "tcp:[fd00::1]:6642"),
        ] {
            let remote: Remote = text.parse().unwrap();
            assert_eq!(remote.to_string(), meant);
            assert_eq!(meant.parse(), Ok(remote));
        }
        assert_eq!(Remote::parse_list("tcp:a:1, tcp:b:2,").unwrap().len(), 2);
    }

    #[test]
    fn a_bad_remote_names_its_fault() {
        for (text, fault) in [
            ("", "must start with"),
            ("ptcp:6640", "must start with"),
            ("unix:", "path is missing"),
            ("tcp:", "expected HOST"),
            ("tcp::6642", "expected HOST"),
            ("tcp:a b:1", "expected HOST"),
            ("tcp:a:1,tcp:b:2", "expected HOST"),
            ("tcp:host:", "port must be"),
            ("tcp:host:0", "port must be"),
            ("tcp:host:65536", "port must be"),
            ("tcp:[::1", "brackets"),
            ("tcp:[::1]6642", "colon"),
        ] {
            let error = text.parse::<Remote>().unwrap_err().to_string();
            assert!(error.contains(fault), "{error}");
        }
    }
}
