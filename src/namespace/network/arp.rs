//! ARP probes, and who has sent an ARP frame. No I/O.

use std::net::Ipv4Addr;

use crate::model::MacAddress;

pub const LENGTH: usize = 42;
/// This is the EtherType, and then the kinds and lengths of the addresses: Ethernet and IPv4.
const KIND: [u8; 8] = [0x08, 0x06, 0, 1, 0x08, 0, 6, 4];
const REQUEST: [u8; 2] = [0, 1];

/// A probe has no sender's IP address (RFC 5227), so it changes nobody's cache.
pub fn probe(MacAddress(from): MacAddress, target: Ipv4Addr) -> Vec<u8> {
    [&[0xff; 6][..], &from, &KIND, &REQUEST, &from, &[0; 4], &[0; 6], &target.octets()].concat()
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
        assert_eq!(sender(&probe(mac, [198, 18, 1, 9].into())), Some((mac, Ipv4Addr::UNSPECIFIED)));
    }
}
