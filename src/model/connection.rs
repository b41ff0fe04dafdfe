//! One IPsec site connection.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    str::FromStr,
    sync::Arc,
};

use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Serialize};

use super::{Identity, IkePolicy, Invalid, IpsecPolicy, Labels, ServiceId, Subnets, serde_as_text, words};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Connection {
    pub service: ServiceId,
    pub labels: Labels,
    pub admin_up: bool,
    /// The settings, or why they are unusable. In that case whatever already runs for the connection is kept.
    pub settings: Result<Arc<Settings>, Invalid>,
}

/// All that IPsec can see of a connection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Settings {
    pub external: ExternalAddresses,
    pub peer: PeerAddress,
    /// Our identity. `None` stands for the address in use.
    pub local_id: Option<Identity>,
    /// The peer's identity. `None` stands for `peer`.
    pub peer_id: Option<Identity>,
    pub psk: Psk,
    pub subnets: Subnets,
    pub initiator: Initiator,
    pub mtu: u16,
    pub dpd: Dpd,
    pub ike: IkePolicy,
    pub ipsec: IpsecPolicy,
}

words!(Initiator, "initiator" { BiDirectional = "bi-directional", ResponseOnly = "response-only" });
words!(DpdAction, "DPD action" {
    Hold = "hold",
    Clear = "clear",
    Restart = "restart",
    RestartByPeer = "restart-by-peer",
    Disabled = "disabled",
});

/// The settings of dead peer detection. Its times are in seconds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dpd {
    pub action: DpdAction,
    pub interval: u32,
    pub timeout: u32,
}

/// The service's addresses on the external network.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ExternalAddresses {
    pub v4: Option<Ipv4Addr>,
    pub v6: Option<Ipv6Addr>,
}

impl ExternalAddresses {
    /// The address of `peer`'s family.
    pub fn facing(self, peer: IpAddr) -> Option<IpAddr> {
        match peer {
            IpAddr::V4(_) => self.v4.map(IpAddr::from),
            IpAddr::V6(_) => self.v6.map(IpAddr::from),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum PeerAddress {
    Address(IpAddr),
    Name(HostName),
}

impl FromStr for PeerAddress {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        if let Ok(address) = text.parse() {
            return Ok(Self::Address(address));
        }
        let is_label = |label: &str| {
            (1..=63).contains(&label.len())
                && !label.starts_with('-')
                && label.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'-' || b == b'_')
        };
        let name = text.strip_suffix('.').unwrap_or(text);
        if name.len() > 253 || !name.split('.').all(is_label) {
            return Err(Invalid::value("peer address", text));
        }
        Ok(Self::Name(HostName(text.to_owned())))
    }
}

impl fmt::Display for PeerAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Address(address) => address.fmt(f),
            Self::Name(name) => f.write_str(name.as_str()),
        }
    }
}

serde_as_text!(PeerAddress);

/// A DNS name: letters, digits, `-`, `_` and dots.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HostName(String);

impl HostName {
    pub fn as_str(&self) -> &str {
        &self.0
    }
}

/// A pre-shared key. `Debug` hides it; serialising it does not, so only the state file may.
#[derive(Clone, Debug)]
pub struct Psk(SecretString);

impl Psk {
    pub fn new(key: &str) -> Result<Self, Invalid> {
        match key.len() {
            0 => Err(Invalid("the pre-shared key is empty".into())),
            1..=4096 => Ok(Self(key.into())),
            _ => Err(Invalid("the pre-shared key is longer than 4096 bytes".into())),
        }
    }

    pub fn expose(&self) -> &[u8] {
        self.0.expose_secret().as_bytes()
    }
}

impl PartialEq for Psk {
    fn eq(&self, other: &Self) -> bool {
        self.expose() == other.expose()
    }
}

impl Serialize for Psk {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.0.expose_secret())
    }
}

impl<'de> Deserialize<'de> for Psk {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::new(&String::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::examples::settings;

    #[test]
    fn a_peer_is_an_address_or_a_dns_name() {
        for text in ["198.18.0.1", "2001:db8::1", "vpn.example.org", "vpn.example.org."] {
            assert_eq!(text.parse::<PeerAddress>().unwrap().to_string(), text);
        }
        for text in ["", "%any", "a b", "-x", "a..b", "a\n"] {
            assert!(text.parse::<PeerAddress>().is_err(), "{text:?}");
        }
    }

    #[test]
    fn debug_output_hides_the_key() {
        let settings = Settings { psk: Psk::new("hunter2").unwrap(), ..settings(1) };
        assert!(!format!("{settings:?}").contains("hunter2"));
    }
}
