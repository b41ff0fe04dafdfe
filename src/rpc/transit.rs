//! Reads the results of `get_vpn_transit_network_details` and `get_subnet_info`.

use std::{collections::BTreeSet, net::IpAddr};

use ipnet::IpNet;
use serde_json::Value;

use super::schema::{self, items, number, parse, parse_optional, text};
use crate::model::{Invalid, Port, SubnetId, Transit};

/// This is a constant of the server, which the reply leaves out.
const TRANSIT_PREFIX: u8 = 28;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subnet {
    cidr: IpNet,
    gateway: Option<IpAddr>,
}

impl Subnet {
    /// Returns `None` if the server does not know the subnet.
    pub fn read(result: &str) -> Result<Option<Self>, Invalid> {
        let subnet = schema::SUBNET.read(result)?;
        if subnet.is_null() {
            return Ok(None);
        }
        let gateway = parse_optional("gateway address", &subnet["gateway_ip"])?;
        Ok(Some(Self { cidr: parse("subnet", &subnet["cidr"])?, gateway }))
    }
}

/// A `Transit` that still lacks what only the external subnets tell.
#[derive(Debug)]
pub struct Details {
    transit: Transit,
    external_ips: Vec<(IpAddr, SubnetId)>,
    /// The hosts that the two ports are bound to.
    pub hosts: BTreeSet<String>,
}

impl Details {
    pub fn read(result: &str) -> Result<Self, Invalid> {
        let details = schema::TRANSIT.read(result)?;
        let external = &details["gw_port"];
        let internal = &details["transit_port"];
        let address = |fixed: &Value| parse::<IpAddr>("port address", &fixed["ip_address"]);
        let external_ips = items(&external["fixed_ips"])
            .iter()
            .map(|fixed| Ok((address(fixed)?, text(&fixed["subnet_id"]).parse()?)))
            .collect::<Result<_, Invalid>>()?;
        let internal_ips = items(&internal["fixed_ips"])
            .iter()
            .map(|fixed| Ok(IpNet::new_assert(address(fixed)?, TRANSIT_PREFIX)))
            .collect::<Result<_, Invalid>>()?;
        let bottom_level =
            items(&internal["binding_levels"]).iter().max_by_key(|level| number(&level["level"]));
        let transit = Transit {
            external: port(external, Vec::new())?,
            // Old servers give 0 or null for a network whose MTU they do not know.
            external_mtu: number(&details["external_network"]["mtu"]).filter(|&mtu| mtu > 0).unwrap_or(1500),
            default_gateways: Vec::new(),
            internal: port(internal, internal_ips)?,
            internal_segment: bottom_level.and_then(|level| text(&level["segment_id"]).parse().ok()),
            gateway: parse("transit gateway address", &details["transit_gateway_ip"])?,
        };
        let bindings = [external, internal].into_iter().flat_map(|port| items(&port["port_bindings"]));
        let hosts = bindings.map(|binding| text(&binding["host"]).to_owned()).collect();
        Ok(Self { transit, external_ips, hosts })
    }

    pub fn subnets(&self) -> impl Iterator<Item = SubnetId> {
        self.external_ips.iter().map(|&(_, subnet)| subnet)
    }

    /// Takes the subnets in the order of `subnets`.
    pub fn complete(self, subnets: &[Subnet]) -> Result<Transit, Invalid> {
        let mut transit = self.transit;
        for ((address, _), Subnet { cidr, gateway }) in self.external_ips.into_iter().zip(subnets) {
            if !cidr.contains(&address) {
                return Err(Invalid(format!("the port's address {address} is outside its subnet {cidr}")));
            }
            transit.external.addresses.push(IpNet::new_assert(address, cidr.prefix_len()));
            // The last of a family wins, as with the Python agent, so a takeover moves no route.
            if let Some(gateway) = gateway {
                transit.default_gateways.retain(|other| other.is_ipv6() != gateway.is_ipv6());
                transit.default_gateways.push(*gateway);
            }
        }
        Ok(transit)
    }
}

fn port(port: &Value, addresses: Vec<IpNet>) -> Result<Port, Invalid> {
    Ok(Port { id: text(&port["id"]).parse()?, mac: text(&port["mac_address"]).parse()?, addresses })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::{model::examples::nets, rpc::recordings::recorded_result};

    fn details_with(pointer: &str, value: Value) -> Result<Details, Invalid> {
        let mut result = recorded_result("get_vpn_transit_network_details");
        *result.pointer_mut(pointer).unwrap() = value;
        Details::read(&result.to_string())
    }

    fn subnet(cidr: &str, gateway: Option<&str>) -> Subnet {
        Subnet::read(&json!({"cidr": cidr, "gateway_ip": gateway}).to_string()).unwrap().unwrap()
    }

    #[test]
    fn the_recordings_give_both_ports() {
        let details = details_with("/external_network/mtu", json!(1450)).unwrap();
        assert!(details.subnets().eq("edbe5799-42e2-474b-adfb-897cefbea834".parse()));
        let subnet = Subnet::read(&recorded_result("get_subnet_info").to_string()).unwrap().unwrap();
        let port = |id: &str, mac: &str, address| Port {
            id: id.parse().unwrap(),
            mac: mac.parse().unwrap(),
            addresses: nets(address),
        };
        let expected = Transit {
            external: port("79430522-8ea1-4e70-9eb3-4b703215a0d4", "fa:16:3e:9d:2e:da", "198.18.1.112/16"),
            external_mtu: 1450,
            default_gateways: vec![[198, 18, 0, 1].into()],
            internal: port("4a6905d0-5736-465f-af5e-049f5882c1c5", "fa:16:3e:d8:00:61", "169.254.0.2/28"),
            internal_segment: "c84fe8a7-9c5c-4d3e-b077-a97f2be09e9b".parse().ok(),
            gateway: [169, 254, 0, 1].into(),
        };
        assert_eq!(details.complete(&[subnet]), Ok(expected));
    }

    #[test]
    fn each_family_gets_one_default_gateway() {
        let fixed = ["10.0.0.9", "fd00::9", "10.1.0.9", "10.2.0.9"]
            .map(|address| json!({"ip_address": address, "subnet_id": uuid::Uuid::nil()}));
        let subnets = [
            subnet("10.0.0.0/24", Some("10.0.0.1")),
            subnet("fd00::/64", Some("fe80::1")),
            subnet("10.1.0.0/16", Some("10.1.0.1")),
            subnet("10.2.0.0/24", None),
        ];
        let transit = details_with("/gw_port/fixed_ips", json!(fixed)).unwrap().complete(&subnets).unwrap();
        assert_eq!(transit.external.addresses, nets("10.0.0.9/24 fd00::9/64 10.1.0.9/16 10.2.0.9/24"));
        assert_eq!(json!(transit.default_gateways), json!(["fe80::1", "10.1.0.1"]));
    }

    #[test]
    fn unusable_details_name_their_fault() {
        let table = [
            ("/transit_port", json!(null), "transit_port: "),
            ("/gw_port/fixed_ips", json!([]), "gw_port/fixed_ips: "),
            ("/gw_port/id", json!("../x"), "port id"),
            ("/gw_port/mac_address", json!("fa:16"), "MAC address"),
            ("/transit_gateway_ip", json!("fd00::1"), "transit gateway"),
        ];
        for (pointer, value, cause) in table {
            let why = details_with(pointer, value).unwrap_err().0;
            assert!(why.contains(cause), "{why}");
        }
        let unbound = details_with("/transit_port/binding_levels", json!([])).unwrap();
        assert_eq!(unbound.transit.internal_segment, None);
        assert!(unbound.complete(&[subnet("fd00::/64", None)]).unwrap_err().0.contains("outside"));
    }
}
