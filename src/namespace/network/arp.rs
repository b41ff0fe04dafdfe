//! ARP probes, and who has sent an ARP frame. No I/O.

use std::net::Ipv4Addr;

use crate::model::MacAddress;

pub const LENGTH: usize = 42;
/// This is the EtherType, and then the kinds and lengths of the addresses: Ethernet and IPv4.
const KIND: [u8; 8] = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4];
const REQUEST: [u8; 2] = [0, 1];

/// Probes do not come from the router's MAC, so that switches go on sending its traffic to its owner.
pub fn probe_for_gateway(own: MacAddress, gateway: Ipv4Addr) -> Vec<u8> {
    probe(variant(own, 0x04), variant(own, 0x04), gateway)
}

/// The answer is asked for at a MAC that never sends. OVN would learn any other on this port, and so would not let
/// the other owner's answer out of the same port there.
pub fn probe_for_owner(own: MacAddress, address: Ipv4Addr) -> Vec<u8> {
    probe(variant(own, 0x04), variant(own, 0x08), address)
}

/// Returns a locally administered address that is always the same, since OVN stores each that it sees.
fn variant(MacAddress(mut mac): MacAddress, bit: u8) -> [u8; 6] {
    mac[0] = (mac[0] ^ bit) | 0x02;
    mac
}

/// A probe has no sender's IP address (RFC 5227), so it changes nobody's cache.
fn probe(from: [u8; 6], answer_to: [u8; 6], target: Ipv4Addr) -> Vec<u8> {
    [&[0xff; 6][..], &from, &KIND, &REQUEST, &answer_to, &[0; 4], &[0; 6], &target.octets()].concat()
}

pub fn sender(frame: &[u8]) -> Option<(MacAddress, Ipv4Addr)> {
    let body = frame.get(12..LENGTH)?.strip_prefix(&KIND)?.get(REQUEST.len()..)?;
    let (mac, rest) = body.split_first_chunk()?;
    Some((MacAddress(*mac), Ipv4Addr::from(*rest.first_chunk::<4>()?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reply_has_a_sender_and_a_probe_has_no_address() {
        let reply = hex::decode(
            "020000000001fa163e0000070806000108000604".to_owned()
                + "0002fa163e000007c612010902000000000100000000",
        );
        let (reply, mac) = (reply.unwrap(), "fa:16:3e:00:00:07".parse().unwrap());
        assert_eq!(sender(&reply), Some((mac, [198, 18, 1, 9].into())));
        assert_eq!(sender(&reply[..LENGTH - 1]), None);
        let probe = probe_for_owner(mac, [198, 18, 1, 9].into());
        assert_eq!(hex::encode(&probe[6..12]), "fe163e000007");
        assert_eq!(sender(&probe), Some(("f2:16:3e:00:00:07".parse().unwrap(), Ipv4Addr::UNSPECIFIED)));
    }
}
