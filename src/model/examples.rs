//! Valid values for unit tests to vary.

use std::{net::Ipv4Addr, sync::Arc};

use ipnet::IpNet;
use uuid::Uuid;

use super::*;

/// Parses subnets separated by spaces.
pub fn nets(text: &str) -> Vec<IpNet> {
    text.split_whitespace().map(|net| net.parse().unwrap()).collect()
}

/// The API's defaults, towards the peer 198.18.0.`n` with the subnet 10.128.`n`.0/24.
pub fn settings(n: u8) -> Settings {
    let cipher = "aes-128".parse().unwrap();
    let lifetime = Lifetime::try_from(3600).unwrap();
    let hash = Hash::Sha256;
    let group = DhGroup::Modp2048;
    Settings {
        external: ExternalAddresses { v4: Some(Ipv4Addr::new(198, 18, 1, 1)), v6: None },
        peer: PeerAddress::Address([198, 18, 0, n].into()),
        local_id: None,
        peer_id: None,
        psk: Psk::new(&format!("secret key {n}")).unwrap(),
        subnets: Subnets::new(nets("10.1.0.0/24"), nets(&format!("10.128.{n}.0/24"))).unwrap(),
        initiator: Initiator::BiDirectional,
        mtu: 1500,
        dpd: Dpd { action: DpdAction::Hold, interval: 30, timeout: 120 },
        ike: IkePolicy { version: IkeVersion::V2, aggressive: false, cipher, hash, group, lifetime },
        ipsec: IpsecPolicy {
            protocol: Protocol::Esp,
            encapsulation: Encapsulation::Tunnel,
            cipher,
            hash,
            group,
            lifetime,
        },
    }
}

/// A tunnel for settings whose peer is an address.
pub fn tunnel(settings: Settings) -> Tunnel {
    let PeerAddress::Address(peer) = settings.peer else { panic!("the peer is a name") };
    Tunnel { local: settings.external.facing(peer).unwrap(), peer, settings: Arc::new(settings) }
}

pub fn router_id(n: u8) -> RouterId {
    RouterId(Uuid::from_u128(0x100 + u128::from(n)))
}

pub fn service_id(n: u8) -> ServiceId {
    ServiceId(Uuid::from_u128(0x200 + u128::from(n)))
}

pub fn connection_id(n: u8) -> ConnectionId {
    ConnectionId(Uuid::from_u128(0x300 + u128::from(n)))
}

/// An enabled connection of service `service`.
pub fn connection(service: u8, settings: Settings) -> Connection {
    Connection {
        service: service_id(service),
        labels: Labels::default(),
        admin_up: true,
        settings: Ok(Arc::new(settings)),
    }
}

/// A router with service `n` and connection `n`.
pub fn router(n: u8) -> Router {
    Router {
        services: [(service_id(n), Service { labels: Labels::default(), admin_up: true })].into(),
        connections: [(connection_id(n), connection(n, settings(n)))].into(),
    }
}

pub fn transit(n: u8) -> Transit {
    let port = |kind: u8, address| Port {
        id: PortId(Uuid::from_bytes([kind, n, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0])),
        mac: MacAddress([0xfa, 0x16, 0x3e, 0, kind, n]),
        addresses: nets(address),
    };
    Transit {
        external: port(0xe0, "198.18.1.1/16"),
        external_mtu: 1500,
        default_gateways: vec![[198, 18, 0, 1].into()],
        internal: port(0x10, "169.254.0.2/28"),
        internal_segment: None,
        gateway: Ipv4Addr::new(169, 254, 0, 1),
    }
}
