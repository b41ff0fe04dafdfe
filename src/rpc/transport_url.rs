//! `rabbit://[user[:password]@]host[:port][,...][/vhost][?option=value&...]`, read as oslo.messaging
//! reads it. An error quotes nothing: in a mistyped URL, any part may be a piece of a password.

use std::{fmt, net::Ipv6Addr, str::FromStr};

use percent_encoding::percent_decode_str;
use secrecy::{ExposeSecret, SecretString};

const MAX_BYTES: usize = 16 * 1024;
/// The default port is the same with TLS.
const DEFAULT_PORT: u16 = 5672;
const GUEST: &str = "guest";

#[derive(Clone, Debug, PartialEq)]
pub struct TransportUrl {
    /// There is always at least one broker.
    pub brokers: Vec<Broker>,
    pub vhost: String,
    /// Overrides of `[oslo_messaging_rabbit]`. Empty values are left out, and repeats joined with `,`.
    pub query: Vec<(String, String)>,
}

/// `Display` gives `host:port`, and `Debug` hides the password.
#[derive(Clone, Debug)]
pub struct Broker {
    /// A name, or an address without brackets.
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: SecretString,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TransportUrlError {
    #[error("the URL is longer than {MAX_BYTES} bytes")]
    TooLong,
    #[error("the URL must start with rabbit://")]
    Scheme,
    #[error("broker {0} has no valid host name or address")]
    Host(usize),
    #[error("the port of broker {0} is not a number from 1 to 65535")]
    Port(usize),
    #[error("there is an @ after the brokers; in a password, write / as %2F, ? as %3F and # as %23")]
    Unescaped,
    #[error("a percent-encoded part is not UTF-8")]
    Encoding,
}

impl FromStr for TransportUrl {
    type Err = TransportUrlError;

    fn from_str(url: &str) -> Result<Self, Self::Err> {
        if url.len() > MAX_BYTES {
            return Err(TransportUrlError::TooLong);
        }
        // As in Python's urlsplit, which lets a URL continue over several lines of the file.
        let url = url.trim().replace(['\n', '\r', '\t'], "");
        let (_, rest) = url
            .split_once("://")
            .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("rabbit"))
            .ok_or(TransportUrlError::Scheme)?;
        let (hosts, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (path, query) = split(split(tail, '#').0, '?');

        let items = hosts.split(',').filter(|item| !item.is_empty());
        let brokers = items.zip(1..).map(|(item, number)| broker(item, number)).collect::<Result<_, _>>();
        let mut brokers: Vec<_> =
            brokers.map_err(|error| if tail.contains('@') { TransportUrlError::Unescaped } else { error })?;
        if brokers.is_empty() {
            brokers.push(Broker::default());
        }
        let vhost = decode(&decode(path.strip_prefix('/').unwrap_or(path))?)?;
        Ok(Self { brokers, vhost: or(vhost, "/"), query: options(query)? })
    }
}

fn broker(item: &str, number: usize) -> Result<Broker, TransportUrlError> {
    let (credentials, address) = item.rsplit_once('@').unwrap_or(("", item));
    let (user, password) = split(credentials, ':');
    let (host, port) = host_and_port(address.trim()).ok_or(TransportUrlError::Host(number))?;
    let port = match port {
        "" => DEFAULT_PORT,
        port => port.parse().ok().filter(|&port| port != 0).ok_or(TransportUrlError::Port(number))?,
    };
    Ok(Broker {
        host: host.to_owned(),
        port,
        user: or(decode(user)?, GUEST),
        password: or(decode(password)?, GUEST).into(),
    })
}

fn host_and_port(address: &str) -> Option<(&str, &str)> {
    let is_name = |text: &str| text.bytes().all(|b| b.is_ascii_alphanumeric() || b"-._".contains(&b));
    let is_ipv6 = |text| {
        let (address, zone) = split(text, '%');
        address.parse::<Ipv6Addr>().is_ok() && is_name(zone)
    };
    if let Some(bracketed) = address.strip_prefix('[') {
        let (host, rest) = bracketed.split_once(']').filter(|(host, _)| is_ipv6(host))?;
        return Some((host, if rest.is_empty() { rest } else { rest.strip_prefix(':')? }));
    }
    if is_ipv6(address) {
        return Some((address, ""));
    }
    let (host, port) = split(address, ':');
    (is_name(host) && !host.is_empty() && !port.contains(':')).then_some((host, port))
}

fn options(query: &str) -> Result<Vec<(String, String)>, TransportUrlError> {
    let mut options: Vec<(String, String)> = Vec::new();
    for (key, value) in query.replace('+', " ").split('&').map(|pair| split(pair, '=')) {
        let key = decode(key)?;
        let value = decode(value)?;
        match options.iter_mut().find(|(known, _)| *known == key) {
            _ if value.is_empty() => {}
            Some((_, values)) => values.extend([",", &value]),
            None => options.push((key, value)),
        }
    }
    Ok(options)
}

fn split(text: &str, separator: char) -> (&str, &str) {
    text.split_once(separator).unwrap_or((text, ""))
}

fn decode(text: &str) -> Result<String, TransportUrlError> {
    percent_decode_str(text).decode_utf8().map(Into::into).map_err(|_| TransportUrlError::Encoding)
}

fn or(text: String, default: &str) -> String {
    if text.is_empty() { default.to_owned() } else { text }
}

impl Default for Broker {
    fn default() -> Self {
        Self { host: "localhost".into(), port: DEFAULT_PORT, user: GUEST.into(), password: GUEST.into() }
    }
}

impl PartialEq for Broker {
    fn eq(&self, other: &Self) -> bool {
        (&self.host, self.port, &self.user) == (&other.host, other.port, &other.user)
            && self.password.expose_secret() == other.password.expose_secret()
    }
}

impl fmt::Display for Broker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port, .. } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

#[cfg(test)]
mod tests {
    use super::{TransportUrlError::*, *};

    fn parse(url: &str) -> TransportUrl {
        url.parse().unwrap()
    }

    #[test]
    fn each_broker_has_its_own_credentials() {
        let table = [
            ("rabbit://", "guest guest localhost:5672"),
            ("RABBIT://u:p@a:1,,b/", "u p a:1|guest guest b:5672"),
            ("rabbit://u:p@a:1,\nv:q@b:2", "u p a:1|v q b:2"),
            ("rabbit://u%40x:p:@+%2F%C3%A9@a", "u@x p:@+/é a:5672"),
            ("rabbit://[fe80::1%eth0]:1", "guest guest [fe80::1%eth0]:1"),
            ("rabbit://u@a,:p@b", "u guest a:5672|guest p b:5672"),
            ("rabbit://u:p@[::1]:1,u:p@[::2],u:p@::3", "u p [::1]:1|u p [::2]:5672|u p [::3]:5672"),
        ];
        for (url, expected) in table {
            let show = |b: &Broker| format!("{} {} {b}", b.user, b.password.expose_secret());
            assert_eq!(parse(url).brokers.iter().map(show).collect::<Vec<_>>().join("|"), expected);
        }
    }

    #[test]
    fn the_vhost_is_the_path_less_one_slash() {
        let table = [
            ("", "/"),
            ("/", "/"),
            ("//", "/"),
            ("/%2F", "/"),
            ("//v", "/v"),
            ("/v?a=b", "v"),
            ("/v#x", "v"),
        ];
        for (path, vhost) in table {
            assert_eq!(parse(&format!("rabbit://h{path}")).vhost, vhost, "{path}");
        }
    }

    #[test]
    fn the_query_drops_empty_values_and_joins_repeats() {
        let query = parse("rabbit://h?ssl=1&ssl_ca_file=&a=x+y&b&a=%2Fz").query;
        assert_eq!(query, [("ssl".into(), "1".into()), ("a".into(), "x y,/z".into())]);
    }

    #[test]
    fn a_bad_url_is_explained_without_its_password() {
        let table = [
            ("amqp://u:hunter2@h", Scheme),
            ("u:hunter2@h", Scheme),
            ("rabbit://u:hunter2/x@h", Unescaped),
            ("rabbit://u:hunter2#x@h", Unescaped),
            ("rabbit://u:hunter2,x@h", Port(1)),
            ("rabbit://a,u:hunter2@h:65536", Port(2)),
            ("rabbit://u:hunter2@", Host(1)),
            ("rabbit://u:hunter2@[::1", Host(1)),
            ("rabbit://u:hunter2@fe80::1%eth0]:1", Host(1)),
            ("rabbit://u:hunter2@[fe80::1%a\0]", Host(1)),
            ("rabbit://u:hunter2%ff@h", Encoding),
            (&format!("rabbit://{}", "h,".repeat(MAX_BYTES)), TooLong),
        ];
        for (url, error) in table {
            assert_eq!(url.parse::<TransportUrl>(), Err(error), "{url}");
        }
        assert!(!format!("{:?}", parse("rabbit://u:hunter2@h")).contains("hunter2"));
    }
}
