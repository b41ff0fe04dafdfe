//! Packet size arithmetic. It does no I/O.

use std::net::IpAddr;

use crate::model::{AesMode, Cipher, Hash, IpsecPolicy, Protocol, Tunnel};

/// Neutron's `[ml2_type_geneve] max_header_size` for OVN, which counts UDP and the inner Ethernet.
const GENEVE_HEADERS: u32 = 38;
const UDP_HEADER: u32 = 8;
const TCP_HEADER: u32 = 20;
/// Linux ignores a smaller segment size than this.
const SMALLEST_MSS: u32 = 88;

fn ip_header(ipv6: bool) -> u32 {
    if ipv6 { 40 } else { 20 }
}

/// The MTU that Neutron gives a Geneve network on an underlay of `mtu`.
pub fn inside_geneve(mtu: u32, endpoint: Option<IpAddr>) -> u32 {
    mtu.saturating_sub(GENEVE_HEADERS + ip_header(endpoint.is_some_and(|address| address.is_ipv6())))
}

/// The largest TCP segment that fits the transit network and, once encapsulated, both the external
/// network and the connection's `mtu`.
pub fn largest_segment(tunnel: &Tunnel, external_mtu: u32, internal_mtu: u32) -> u32 {
    let settings = &tunnel.settings;
    let room = external_mtu.min(settings.mtu.into()).saturating_sub(ip_header(tunnel.local.is_ipv6()));
    let packet = largest_payload(&settings.ipsec, room).min(internal_mtu);
    packet.saturating_sub(ip_header(settings.subnets.is_ipv6()) + TCP_HEADER).max(SMALLEST_MSS)
}

fn largest_payload(policy: &IpsecPolicy, room: u32) -> u32 {
    let integrity = match policy.hash {
        Hash::Sha1 | Hash::AesXcbc | Hash::AesCmac => 12,
        Hash::Sha256 => 16,
        Hash::Sha384 => 24,
        Hash::Sha512 => 32,
    };
    let inside_ah = |room: u32| room.saturating_sub(u32::next_multiple_of(12 + integrity, 8));
    let inside_esp = |room: u32| {
        let (vector, block) = match policy.cipher {
            Cipher::TripleDes => (8, 8),
            Cipher::Aes { mode: AesMode::Cbc, .. } => (16, 16),
            Cipher::Aes { .. } => (8, 4),
        };
        // A NAT may appear at any time, so there is always room for its UDP header.
        let overhead = UDP_HEADER + 8 + vector + policy.cipher.aead_tag().map_or(integrity, u32::from);
        (room.saturating_sub(overhead) / block * block).saturating_sub(2)
    };
    match policy.protocol {
        Protocol::Esp => inside_esp(room),
        Protocol::Ah => inside_ah(room),
        Protocol::AhEsp => inside_esp(inside_ah(room)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Subnets, examples::*};

    #[test]
    fn segments_leave_room_for_the_tunnel() {
        let table = [
            ("esp", "aes-128", "sha256", 1500, 1382),
            ("esp", "aes-128", "sha256", 9000, 1382),
            ("esp", "aes-128", "sha256", 1200, 1078),
            ("esp", "aes-256", "sha512", 1500, 1366),
            ("esp", "aes-256-gcm-16", "sha512", 1500, 1398),
            ("esp", "3des", "sha1", 1500, 1398),
            ("ah", "aes-128", "sha256", 1400, 1308),
            ("ah", "aes-128", "sha256", 1500, 1402),
            ("ah-esp", "aes-128", "sha256", 1500, 1350),
            ("esp", "aes-128", "sha256", 68, 88),
        ];
        for (protocol, cipher, hash, mtu, mss) in table {
            let mut settings = settings(1);
            settings.mtu = mtu;
            settings.ipsec.protocol = protocol.parse().unwrap();
            settings.ipsec.cipher = cipher.parse().unwrap();
            settings.ipsec.hash = hash.parse().unwrap();
            assert_eq!(
                largest_segment(&tunnel(settings), 1500, 1442),
                mss,
                "{protocol} {cipher} {hash} {mtu}"
            );
        }
    }

    #[test]
    fn ipv6_headers_take_twenty_bytes_more() {
        let mut settings = settings(1);
        settings.subnets = Subnets::new(nets("fd00:1::/64"), nets("fd00:2::/64")).unwrap();
        assert_eq!(largest_segment(&tunnel(settings), 1500, 1442), 1362);
        assert_eq!(inside_geneve(1500, None), 1442);
        assert_eq!(inside_geneve(9000, "fd00::1".parse().ok()), 8922);
    }
}
