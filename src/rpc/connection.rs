//! Reads the settings of one IPsec site connection. Where a value may be null, the API's default
//! stands in.

use std::net::IpAddr;

use ipnet::IpNet;
use serde_json::Value;

use super::schema::{self, items, number, parse, parse_optional, text};
use crate::model::{
    Dpd, DpdAction, Encapsulation, ExternalAddresses, Identity, IkePolicy, IkeVersion, Initiator, Invalid,
    IpsecPolicy, Lifetime, Protocol, Psk, Settings, Subnets,
};

/// The smallest MTU that IPv4 allows.
const MIN_MTU: u16 = 68;

/// What a connection takes from its service.
#[derive(Clone, Copy)]
pub struct Inherited {
    external: ExternalAddresses,
    /// The local subnet of a service without endpoint groups.
    subnet: Option<IpNet>,
}

impl Inherited {
    pub fn read(service: &Value) -> Result<Self, Invalid> {
        schema::SERVICE.check(service)?;
        let external = ExternalAddresses {
            v4: parse_optional("external IPv4 address", &service["external_v4_ip"])?,
            v6: parse_optional("external IPv6 address", &service["external_v6_ip"])?,
        };
        if external.v4.is_none() && external.v6.is_none() {
            return Err(Invalid("it has no external address".into()));
        }
        // With endpoint groups the server fills `subnet` in from any one connection.
        let subnet = subnet(&service["subnet"]["cidr"]).ok().filter(|_| service["subnet_id"].is_string());
        Ok(Self { external, subnet })
    }
}

pub fn read(connection: &Value, service: Inherited) -> Result<Settings, Invalid> {
    schema::CONNECTION.check(connection)?;
    let subnets = |key| items(&connection[key]).iter().map(subnet).collect::<Result<Vec<_>, _>>();
    let mut local = subnets("local_cidrs")?;
    if local.is_empty() {
        local.extend(service.subnet);
    }
    let mtu = number(&connection["mtu"]).unwrap_or(1500);
    Ok(Settings {
        external: service.external,
        peer: text(&connection["peer_address"]).parse()?,
        local_id: Identity::from_server(text(&connection["local_id"]))?,
        peer_id: Identity::from_server(text(&connection["peer_id"]))?,
        psk: Psk::new(text(&connection["psk"]))?,
        subnets: Subnets::new(local, subnets("peer_cidrs")?)?,
        initiator: parse_optional("initiator", &connection["initiator"])?.unwrap_or(Initiator::BiDirectional),
        mtu: u16::try_from(mtu).unwrap_or(u16::MAX).max(MIN_MTU),
        dpd: Dpd {
            action: parse_optional("DPD action", &connection["dpd_action"])?.unwrap_or(DpdAction::Hold),
            interval: number(&connection["dpd_interval"]).unwrap_or(30),
            timeout: number(&connection["dpd_timeout"]).unwrap_or(120),
        },
        ike: ike(&connection["ikepolicy"]).map_err(|why| Invalid(format!("IKE policy: {why}")))?,
        ipsec: ipsec(&connection["ipsecpolicy"]).map_err(|why| Invalid(format!("IPsec policy: {why}")))?,
    })
}

fn subnet(cidr: &Value) -> Result<IpNet, Invalid> {
    text(cidr).parse::<IpAddr>().map(IpNet::from).or_else(|_| parse("subnet", cidr))
}

fn ike(policy: &Value) -> Result<IkePolicy, Invalid> {
    let version = text(&policy["ike_version"]).parse()?;
    let aggressive = match text(&policy["phase1_negotiation_mode"]) {
        _ if version == IkeVersion::V2 => false,
        "" | "main" => false,
        "aggressive" => true,
        mode => return Err(Invalid::value("phase 1 mode", mode)),
    };
    Ok(IkePolicy {
        version,
        aggressive,
        cipher: text(&policy["encryption_algorithm"]).parse()?,
        hash: text(&policy["auth_algorithm"]).parse()?,
        group: text(&policy["pfs"]).parse()?,
        lifetime: lifetime(policy)?,
    })
}

fn ipsec(policy: &Value) -> Result<IpsecPolicy, Invalid> {
    Ok(IpsecPolicy {
        protocol: parse_optional("transform protocol", &policy["transform_protocol"])?
            .unwrap_or(Protocol::Esp),
        encapsulation: parse_optional("encapsulation mode", &policy["encapsulation_mode"])?
            .unwrap_or(Encapsulation::Tunnel),
        cipher: text(&policy["encryption_algorithm"]).parse()?,
        hash: text(&policy["auth_algorithm"]).parse()?,
        group: text(&policy["pfs"]).parse()?,
        lifetime: lifetime(policy)?,
    })
}

/// Seconds are the only unit that the API accepts, and the Python agent never looks at it.
fn lifetime(policy: &Value) -> Result<Lifetime, Invalid> {
    number(&policy["lifetime_value"]).unwrap_or(3600).try_into()
}
