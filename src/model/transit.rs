//! The two ports of a router's namespace.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr},
    str::FromStr,
};

use ipnet::IpNet;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::{Invalid, PortId, serde_as_text};

/// The answer to `get_vpn_transit_network_details`, completed with `get_subnet_info`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transit {
    /// The port on the external network.
    pub external: Port,
    pub external_mtu: u32,
    /// The external subnets' gateways, at most one of each family.
    pub default_gateways: Vec<IpAddr>,
    /// The port on the transit network, where the server's prefix is always /28.
    pub internal: Port,
    /// The segment that `internal` is bound on, from its `binding_levels`.
    pub internal_segment: Option<Uuid>,
    /// The router's address on the transit network.
    pub gateway: Ipv4Addr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Port {
    pub id: PortId,
    pub mac: MacAddress,
    /// Each fixed IP with its subnet's prefix length.
    pub addresses: Vec<IpNet>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MacAddress(pub [u8; 6]);

impl FromStr for MacAddress {
    type Err = Invalid;

    fn from_str(text: &str) -> Result<Self, Invalid> {
        let byte = |digits: &str| {
            let is_hex = digits.len() == 2 && digits.bytes().all(|b| b.is_ascii_hexdigit());
            u8::from_str_radix(digits, 16).ok().filter(|_| is_hex)
        };
        let bytes: Option<Vec<u8>> = text.split(':').map(byte).collect();
        bytes
            .and_then(|bytes| bytes.try_into().ok())
            .map(Self)
            .ok_or_else(|| Invalid::value("MAC address", text))
    }
}

impl fmt::Display for MacAddress {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.map(|byte| format!("{byte:02x}")).join(":"))
    }
}

serde_as_text!(MacAddress);
